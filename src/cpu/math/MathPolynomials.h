// The common single-precision functions as straight-line code. It needs fused multiply-add.
#pragma once

#include "cpu/math/MathTerms.h"

namespace unweave::cpu::polynomial {

Term exp(Term x);
Term exp2(Term x);
Term expm1(Term x);
Term tanh(Term x);
Term log(Term x);
Term log2(Term x);
Term log1p(Term x);
Term erf(Term x);
Term pow(Term x, Term y);

/// These two are right only for angles below this size.
constexpr double kLargestAngle = 0x1p15;
Term sin(Term x);
Term cos(Term x);

}  // namespace unweave::cpu::polynomial
