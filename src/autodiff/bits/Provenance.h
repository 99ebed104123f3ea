#pragma once

#include <unordered_map>

#include "ir/IR.h"

namespace unweave::autodiff {

/// One bit of an integer: a constant, or a copy of a bit of some `root`.
struct Bit {
  ir::Value* root = nullptr;
  int index = 0;  ///< Without a root, the constant.

  bool isConstant() const { return root == nullptr; }
  bool operator==(const Bit&) const = default;
};

/// From the lowest.
using BitRow = std::vector<Bit>;

/// Follows each bit of each integer back through shifts, masks and casts. What cannot be followed is its own root.
/// Adding a short number counts as leaving the bits above it as they are, since that is how floats are rounded.
class Provenance {
 public:
  explicit Provenance(const ir::Function& function);

  BitRow of(ir::Value* integer) const;

 private:
  BitRow trace(const ir::Op& op) const;
  void traceChoice(ir::Value* result, ir::Value* a, ir::Value* b);

  std::unordered_map<const ir::Value*, BitRow> rows_;
};

/// `selector != 0 ? ifSet : ifClear`, written with a mask of all ones or all zeros.
struct MaskedChoice {
  ir::Value *selector, *ifSet, *ifClear;
};
std::optional<MaskedChoice> asMaskedChoice(const ir::Op& op);

}  // namespace unweave::autodiff
