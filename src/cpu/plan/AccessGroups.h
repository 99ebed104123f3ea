// Finds accesses to neighbouring addresses that can be made as one, such as those to the fields of a struct.
#pragma once

#include <unordered_map>

#include "cpu/plan/LanePatterns.h"

namespace unweave::cpu {

constexpr unsigned kMostFields = 4;

/// Loads, stores, or additions whose results are unused: all of one type, in one region, and with no gaps between them.
struct AccessGroup {
  /// In order of address.
  std::vector<const ir::Op*> fields;
  /// The field in whose place all are carried out: the first load, or the last write.
  size_t leader = 0;
  /// Of additions to scattered addresses: the leaders of all the groups that are carried out here, in one loop over the
  /// lanes. It is empty if a later group does that.
  std::optional<std::vector<const ir::Op*>> scatters;
};

/// The group of every access, which is often just itself. It takes the kernel to be free of races.
using AccessGroups = std::unordered_map<const ir::Op*, AccessGroup>;
AccessGroups groupAccesses(const ir::Function& kernel, const LanePatterns& patterns);

}  // namespace unweave::cpu
