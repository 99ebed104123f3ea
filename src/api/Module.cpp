#include "unweave/Module.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "cpu/Backend.h"
#include "cuda/Backend.h"
#include "driver/Errors.h"
#include "driver/compile/CachedUnit.h"
#include "driver/compile/CompiledEntry.h"
#include "runtime/DiskCache.h"
#include "tools/SourceText.h"

namespace unweave {
namespace {

using driver::Backend;
using driver::withPublicErrors;

std::optional<Backend> backendNamed(const std::optional<std::string>& name) {
  if (!name) return std::nullopt;
  if (name == "cpu") return Backend::Cpu;
  if (name == "interpreter") return Backend::Interpreter;
  if (name != "cuda")
    driver::argumentError(fmt::format("there is no backend '{}'", *name), "the backends are: cpu, cuda, interpreter");
  cuda::requireDriver();
  return Backend::Cuda;
}

std::string readFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::error_code problem(file ? 0 : errno, std::generic_category());
  if (file && std::filesystem::is_directory(path, problem)) problem = std::make_error_code(std::errc::is_a_directory);
  if (problem) throw CompileError(fmt::format("cannot read '{}': {}", path.string(), problem.message()));
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

bool holdsAddresses(const ir::SourceType& type) {
  return type.kind == ir::SourceType::Kind::Pointer || std::ranges::any_of(type.members, holdsAddresses);
}

/// With the host's copy of each, up to date.
template <class Visit>
void forEachWrittenVariable(const driver::CompiledEntry& entry, Visit visit) {
  for (unsigned index = entry.signature().firstGlobal(); const frontend::Global& variable : entry.globals()) {
    if (entry.effects(index++).isWritten && !driver::isImmutable(variable) && variable.relocations.empty() &&
        !holdsAddresses(variable.type))
      visit(variable, entry.storage().place({&variable, 1}, runtime::host())[0]);
  }
}

}  // namespace

struct Module::State {
  State(std::optional<Backend> backend, frontend::Source source)
      : backend(backend),
        text(std::make_shared<tools::SourceText>(source.path, source.text)),
        unit(std::move(source)) {}

  std::optional<Backend> backend;
  std::shared_ptr<const tools::SourceText> text;
  driver::CachedUnit unit;
  std::shared_ptr<driver::GlobalStorage> globals = std::make_shared<driver::GlobalStorage>();
  driver::Cache<std::string, std::shared_ptr<const driver::CompiledEntry>> entries;
  driver::Cache<std::string, Array> symbols;
};

Module Module::load(const std::filesystem::path& path, const Options& options) {
  return compile(readFile(path), path.string(), options);
}

Module Module::compile(std::string text, const std::string& path, const Options& options) {
  return Module(withPublicErrors([&] {
    return std::make_shared<State>(
        backendNamed(options.backend),
        frontend::Source{path, std::move(text), options.includeDirs, options.defines, options.evaluatedLoops,
                         options.gridBarriers, options.skipIncludes});
  }));
}

const std::string& Module::text() const { return state_->text->text; }

std::vector<Module::Declaration> Module::entries() const {
  return withPublicErrors([&] {
    std::vector<Declaration> declarations;
    for (const frontend::Declaration& kernel : state_->unit.kernels())
      declarations.push_back({kernel.name, kernel.signature, kernel.location.line, kernel.isTemplate});
    return declarations;
  });
}

std::vector<Module::SkippedInclude> Module::skippedIncludes() const {
  std::vector<SkippedInclude> skipped;
  for (const frontend::SkippedInclude& include : state_->unit.skippedIncludes())
    skipped.push_back({include.name, std::string(include.location.file), include.location.line, include.reason,
                       include.testedMacros});
  return skipped;
}

std::vector<std::string> Module::includedFiles() const { return state_->unit.includedFiles(); }

Entry Module::operator[](const std::string& name) const {
  auto lower = [&] {
    return std::make_shared<driver::CompiledEntry>(state_->unit.lower(name), state_->globals, state_->backend);
  };
  return {withPublicErrors([&] { return state_->entries.get(name, lower); }), state_->text};
}

Array Module::symbol(const std::string& name) const {
  auto place = [&] {
    frontend::Global variable = state_->unit.variable(name);
    Array view = driver::viewOf(variable.type, state_->globals->expose(variable));
    view.isReadOnly = driver::isImmutable(variable);
    view.owner = state_->globals;
    return view;
  };
  return withPublicErrors([&] { return state_->symbols.get(name, place); });
}

Module::Variables Module::variablesWrittenBy(const std::string& entry) const {
  Entry writer = (*this)[entry];
  return withPublicErrors([&] {
    Variables values;
    forEachWrittenVariable(*writer.compiled_, [&](const frontend::Global& variable, std::byte* bytes) {
      values[variable.symbol].assign(reinterpret_cast<char*>(bytes), driver::sizeOf(variable));
    });
    return values;
  });
}

void Module::setVariablesWrittenBy(const std::string& entry, const Variables& values) const {
  Entry writer = (*this)[entry];
  withPublicErrors([&] {
    forEachWrittenVariable(*writer.compiled_, [&](const frontend::Global& variable, std::byte* bytes) {
      auto value = values.find(variable.symbol);
      if (value == values.end()) return;
      if (value->second.size() != driver::sizeOf(variable)) {
        driver::argumentError(fmt::format("'{}' has {} bytes, but was saved with {}", variable.type.name,
                                          driver::sizeOf(variable), value->second.size()),
                              "use the headers that it was saved with");
      }
      std::memcpy(bytes, value->second.data(), value->second.size());
      state_->globals->noteWritten(variable, *runtime::host());
    });
  });
}

Installation describeInstallation() {
  return withPublicErrors([] {
    frontend::ToolchainReport toolchain = frontend::describeToolchain();
    Installation found{UNWEAVE_VERSION, toolchain.clangVersion, toolchain.builtinHeaders, toolchain.hostHeaders,
                       cpu::describeTarget()};
    found.cache = runtime::cacheFolder();
    try {
      found.gpu = cuda::describeTarget();
      found.hasGpu = true;
    } catch (const ir::Error& error) {
      found.gpu = error.what();
    }
    return found;
  });
}

}  // namespace unweave
