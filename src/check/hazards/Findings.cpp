#include "check/hazards/Findings.h"

#include <algorithm>

namespace unweave::check {

std::string_view nameOf(Hazard kind) {
  constexpr std::array kNames = {"grid-race",      "global-race",     "shared-race",        "divergent-barrier",
                                 "out-of-bounds",  "misaligned",      "uninitialized-read", "inactive-lane",
                                 "use-after-free", "double-free",     "invalid-free",       "not-finite",
                                 "mask-mismatch",  "undefined-result"};
  return kNames[static_cast<size_t>(kind)];
}

Finding* Findings::add(Hazard kind, ir::Location where, ir::Location other) {
  Line first{where.line, where.file.data()}, second{other.line, other.file.data()};
  if (second < first) std::swap(first, second);
  if (!seen_.insert({kind, first, second}).second) return nullptr;
  Finding& finding = all_.emplace_back(Finding{kind, {first.first}, {where}});
  if (second.first != first.first) finding.lines.push_back(second.first);
  return &finding;
}

bool Findings::has(Hazard kind) const { return std::ranges::find(all_, kind, &Finding::kind) != all_.end(); }

}  // namespace unweave::check
