// Calls as pure functions of arrays, for the adapters to PyTorch and JAX. This is no part of the public API.
//
// Let f take the arrays of a call to its outputs. The number  <c, D^k f(x)[v1, ..., vk]>  is linear in each of its k+1
// groups of arrays: the cotangents c, and the directions v. An operation is given x and all the groups but one, which
// is open, and computes what that one would be multiplied by:
//
//           c is open        a v is open
//   k = 0   the outputs
//   k = 1   a tangent        a gradient
//   k = 2   its tangent      a Hessian-vector product
//
// So to transpose an operation is to open another group, and to differentiate it by x is to add one.
#pragma once

#include <span>

#include "unweave/Entry.h"

namespace unweave::detail {

/// Where a value stands among the arguments: positions in sequences, and names in records.
using Path = std::vector<std::variant<size_t, std::string>>;

/// The parameter or the member that a path leads to.
struct Receiver {
  std::string name;
  bool isBuffer = false;  ///< Otherwise an array is taken by value.
  bool isWritten = false;
  std::optional<DataType> pointee;
  bool takesAnyWidth = false;  ///< Whether floats would be taken where doubles were meant, without an error.
};

/// What an entry's results depend on besides its arguments.
struct Influences {
  size_t stateBytes = 0;             ///< Of the global variables that can change.
  bool isOrdered = false;            ///< Whether it uses the result of an atomic.
  bool usesDeviceVariables = false;  ///< Those that a kernel could write, unlike __constant__ ones.
  bool writesDeviceVariables = false;
  bool updatesDeviceVariables = false;  ///< Whether it reads one that it writes.
  bool writesConstants = false;         ///< As a host function can.
};

/// One array of a call. It is a buffer of its own, whatever memory it is given.
struct Slot {
  std::vector<Path> paths;
  /// It starts as zeros. Its operand gives only its type and shape, behind a leading extent of zero.
  bool isDeclared = false;
};

/// What a call keeps for one gradient, which would otherwise compute it again.
struct Residuals {
  std::vector<size_t> inputs;   ///< The slots that the gradient is by. Any other derivative ignores the residuals.
  std::vector<size_t> outputs;  ///< The slots whose results it reads.
  size_t bytes = 0;             ///< Of the array that holds the rest. There is none if this is 0.
};

/// The threads of an OpenMP runtime. They spin between its regions, so they had better do our work than compete with
/// it.
struct OpenMpTeam {
  uintptr_t parallel = 0;  ///< The address of GOMP_parallel.
  unsigned size = 0;
};

/// Uninitialised memory of the host. It comes from a pool, since touching fresh pages costs more than most kernels do.
std::shared_ptr<void> allocateWarm(size_t bytes);

/// The operands are an array for each slot, the state, those of the closed groups, and the residuals. The results are
/// those of the open group. The state, if there is any, is a copy of the global variables: the next result where k is
/// 0, and an operand from then on. So is the array of residuals, which as an operand follows the outputs among them.
/// No operand is written, and no variable unless k is 0.
struct Operation {
  /// A path that leads nowhere has a receiver with no name, and is refused when the operation is checked or run.
  static Receiver receiverAt(const Entry& entry, const Path& path);
  static Influences influencesOn(const Entry& entry);

  /// Throws what `run` would for arguments of these types and shapes, and reads none of them.
  void check(std::span<const Array> operands) const;
  /// What a call with such arguments had better keep for its gradient by these slots. Nothing if it never has anything
  /// to keep. A scalar that is an array is taken for 0: a wrong guess only has the gradient compute more.
  std::optional<Residuals> residualsFor(std::span<const Array> operands, const std::vector<size_t>& inputs) const;
  void run(std::span<const Array> operands, std::span<const Array> results, OpenMpTeam team = {}) const;

  Entry entry;
  std::vector<std::pair<Path, Value>> constants;
  std::vector<Slot> slots;
  /// Of slots, with the cotangents first.
  std::vector<std::vector<size_t>> groups;
  size_t open = 0;
  Influences influences;
  /// A GPU refuses what it cannot do in this mode. The variables are then as they were, for a run without it.
  bool isDeterministic = false;
  std::optional<int64_t> memoryBudget;  ///< As in VjpOptions.
  std::optional<Residuals> residuals;
};

}  // namespace unweave::detail
