#pragma once

#include "cpu/plan/AccessGroups.h"
#include "runtime/Launch.h"

namespace unweave::cpu {

/// The run-time checks of a kernel's addresses. Each ends in a `fail` whose operands are the offset of an access from
/// the start of its array, the array's size and the array's number; or else the address, zero and a negative number.
class BoundsChecks {
 public:
  static constexpr size_t kOperands = 3;

  BoundsChecks() = default;
  /// Turns each `check_bounds` into a test, one for several where it can. If there are any, the kernel gets more
  /// parameters. `pointsTo` may be from before the addresses were narrowed.
  BoundsChecks(ir::Function& kernel, const analysis::PointsTo& pointsTo, const LanePatterns& patterns,
               AccessGroups& groups);

  /// Appends the values of those parameters. `table` must outlive the launch.
  void addArguments(const runtime::LaunchRecord& launch, std::vector<uint64_t>& arguments,
                    std::vector<uint64_t>& table) const;

  bool isEmpty() const { return fields_.empty(); }
  bool contains(const ir::Op& fail) const { return fields_.contains(&fail); }
  ir::Diagnostic describe(const ir::Op& fail, std::span<const uint64_t, kOperands> operands, const std::string& who,
                          const runtime::LaunchRecord& launch) const;

 private:
  class Lowering;

  /// The pointer parameters, and then the local and shared arrays.
  ir::Values arrays_;
  /// The accesses that each `fail` stands for, in order of address.
  std::unordered_map<const ir::Op*, std::vector<const ir::Op*>> fields_;
};

/// Puts a `check_bounds` before the chosen accesses. `isChosen` has an entry for each access, in the order of walk.
void insertBoundsChecks(ir::Function& kernel, const std::vector<bool>& isChosen);

/// Whether a `check_bounds` stands between an access and the one before it.
bool isChecked(const ir::Op& access);

/// Whether `op` is the `if` of a test that several checks share, and so is seldom taken.
bool holdsExactChecks(const ir::Op& op);

}  // namespace unweave::cpu
