// The common single-precision functions as straight-line code. It needs fused multiply-add.
#pragma once

#include "cpu/math/MathValue.h"

namespace unweave::cpu::polynomial {

MathValue exp(MathValue x);
MathValue exp2(MathValue x);
MathValue expm1(MathValue x);
MathValue tanh(MathValue x);
MathValue log(MathValue x);
MathValue log2(MathValue x);
MathValue log1p(MathValue x);
MathValue erf(MathValue x);
MathValue pow(MathValue x, MathValue y);

/// These two are right only for angles below this size.
constexpr double kLargestAngle = 0x1p15;
MathValue sin(MathValue x);
MathValue cos(MathValue x);

}  // namespace unweave::cpu::polynomial
