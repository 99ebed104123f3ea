// An answer is stored with every path that had been looked at, and holds wherever those are still the same.
#include "driver/compile/CachedUnit.h"

#include "driver/compile/Memoize.h"
#include "driver/compile/Pipeline.h"
#include "frontend/parse/ResourceDir.h"
#include "ir/Pass.h"

namespace unweave::driver {

using frontend::Files;
using frontend::TranslationUnit;

template <class Answer, class Find>
Answer CachedUnit::answer(std::string_view question, std::string_view name, Find find) const {
  using Stored = std::pair<std::vector<Files::Observation>, std::string>;
  std::scoped_lock lock(mutex_);
  std::string key = ir::pack(question, name, source_, frontend::resourceDir(), environmentVariable("CPATH"),
                             environmentVariable("CPLUS_INCLUDE_PATH"));
  if (std::optional<std::string> bytes = ir::pass::isDumping() ? std::nullopt : runtime::loadFromCache(key)) {
    auto [observations, packed] = ir::unpack<Stored>(*bytes);
    if (source_.files->agreesWith(observations)) return ir::unpack<Answer>(packed);
  }
  if (!unit_) unit_.emplace(source_);
  std::string packed = ir::pack(find(*unit_));
  if (!unit_->hasNumberedFunctions()) runtime::storeInCache(key, ir::pack(source_.files->observations(), packed));
  return ir::unpack<Answer>(packed);
}

CachedUnit::CachedUnit(frontend::Source source)
    : source_(std::move(source)), outline_(answer<Outline>("outline", "", [](const TranslationUnit& unit) {
        return Outline{unit.kernels(), unit.skippedIncludes()};
      })) {}

std::vector<std::string> CachedUnit::includedFiles() const {
  std::vector<std::string> paths;
  for (const Files::Observation& seen : source_.files->observations())
    if (seen.kind == Files::Kind::File || seen.kind == Files::Kind::Other) paths.push_back(seen.path);
  return paths;
}

frontend::Entry CachedUnit::lower(const std::string& name) const {
  return answer<frontend::Entry>("entry", name, [&](const TranslationUnit& unit) { return driver::lower(unit, name); });
}

frontend::Global CachedUnit::variable(const std::string& name) const {
  return answer<frontend::Global>("variable", name, [&](const TranslationUnit& unit) { return unit.variable(name); });
}

}  // namespace unweave::driver
