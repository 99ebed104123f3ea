#include "unweave/Plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "driver/Errors.h"

namespace unweave {
namespace {

using driver::listed;

/// Such as "sum, alpha (line 12); a temporary (line 14)".
std::string byLine(const std::vector<SourceValue>& values) {
  std::map<unsigned, std::vector<std::string>> lines;
  for (const SourceValue& value : values) {
    std::vector<std::string>& names = lines[value.line];
    if (!value.name.empty()) names.push_back(value.name);
  }
  std::string text;
  for (const auto& [line, names] : lines) {
    text += (text.empty() ? "" : "; ") + (names.empty() ? "temporaries" : listed(names));
    if (line != 0) text += fmt::format(" (line {})", line);
  }
  return text;
}

std::string tableOf(const KernelPlan& kernel) {
  std::vector<std::pair<std::string, std::string>> rows = {{"index bits", std::to_string(kernel.indexBits)},
                                                           {"lanes", std::to_string(kernel.lanes)},
                                                           {"shared bytes", std::to_string(kernel.sharedBytes)},
                                                           {"in a host loop", kernel.inHostLoop ? "yes" : "no"}};
  for (const TapePlan& tape : kernel.tapes)
    rows.emplace_back("taped", fmt::format("{} bytes a record: {}", tape.recordBytes, byLine(tape.values)));
  if (kernel.tapes.empty() && !kernel.gradients.empty()) rows.emplace_back("taped", "nothing");
  if (!kernel.recomputed.empty()) rows.emplace_back("recomputed", byLine(kernel.recomputed));
  for (const GradientPlan& gradient : kernel.gradients) {
    for (const std::string& method : gradient.methods) rows.emplace_back(gradient.name, method);
  }

  size_t width = 0;
  for (const auto& [label, value] : rows) width = std::max(width, label.size());
  std::string text = "kernel " + kernel.name;
  for (const auto& [label, value] : rows) text += fmt::format("\n  {:{}}  {}", label, width, value);
  return text;
}

}  // namespace

std::string Plan::table() const {
  std::string text;
  for (const KernelPlan& kernel : kernels) text += (text.empty() ? "" : "\n\n") + tableOf(kernel);
  return kernels.empty() ? "no kernel is launched" : text;
}

}  // namespace unweave
