// The maths library on the CPU. Each function has one implementation for each type, whether its operands are uniform
// or not, so that a replay takes the branches that the forward run took.
#pragma once

#include "ir/IR.h"

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace unweave::cpu {

/// What the code may use. Avx2 includes fused multiply-add.
enum class MathInstructions : uint8_t { Sse2, Avx2 };
MathInstructions hostMathInstructions();

/// Emits an operation with the trait Library. The operands are all scalars, or all vectors of one length that is a
/// power of two. Lanes that are switched off may hold anything but poison. It may add basic blocks, and leaves the
/// builder at the end of the last. Calls go to constant addresses in this process.
llvm::Value* emitMath(llvm::IRBuilderBase& builder, const ir::Op& op, std::span<llvm::Value* const> operands,
                      MathInstructions instructions = hostMathInstructions());

}  // namespace unweave::cpu
