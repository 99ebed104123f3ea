// The maths library on the CPU. Each function has one implementation for each type, whether its operands are uniform
// or not, so that a replay takes the branches that the forward run took.
#pragma once

#include "cpu/emit/LlvmBuilder.h"

namespace unweave::cpu {

/// What the code may use. Avx2 includes fused multiply-add.
enum class MathInstructions : uint8_t { Sse2, Avx2 };
MathInstructions hostMathInstructions();

/// Emits an operation with the trait Library. The number of lanes is a power of two, and those that are switched off
/// may hold anything but poison.
Term emitMath(ir::Opcode opcode, std::vector<Term> operands, MathInstructions instructions = hostMathInstructions());

}  // namespace unweave::cpu
