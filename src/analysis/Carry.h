// A carry is a store that the source does not have. It takes a register or an array from one launch of a split kernel
// to the next, so nothing depends on the value there, which may well be undefined.
#pragma once

#include "ir/IR.h"

namespace unweave::analysis {

inline void markAsCarry(ir::Op& store) { store.attributes.text = "carry"; }
inline bool isCarry(const ir::Op& store) { return store.attributes.text == "carry"; }

}  // namespace unweave::analysis
