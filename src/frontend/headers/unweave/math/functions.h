// The functions that exist for both float and double. This file is included once for each, as __Real.

// The function `name` is the operation that has this mnemonic in Ops.def.
#define UNWEAVE_UNARY(name, mnemonic)                                                \
  UNWEAVE_OPERATION __Real UNWEAVE_TYPED(mnemonic)(__Real);                          \
  UNWEAVE_FUNCTION(__Real, name, (__Real x), { return UNWEAVE_TYPED(mnemonic)(x); }) \
  UNWEAVE_IF_DOUBLE(UNWEAVE_ONE(name))
#define UNWEAVE_BINARY(name, mnemonic)                                                            \
  UNWEAVE_OPERATION __Real UNWEAVE_TYPED(mnemonic)(__Real, __Real);                               \
  UNWEAVE_FUNCTION(__Real, name, (__Real x, __Real y), { return UNWEAVE_TYPED(mnemonic)(x, y); }) \
  UNWEAVE_IF_DOUBLE(UNWEAVE_TWO(name))

UNWEAVE_UNARY(fabs, fabs)
UNWEAVE_UNARY(sqrt, sqrt)
UNWEAVE_UNARY(floor, floor)
UNWEAVE_UNARY(ceil, ceil)
UNWEAVE_UNARY(trunc, ftrunc)
UNWEAVE_UNARY(rint, rint)
UNWEAVE_UNARY(nearbyint, rint)
UNWEAVE_UNARY(round, round)
UNWEAVE_UNARY(exp, exp)
UNWEAVE_UNARY(exp2, exp2)
UNWEAVE_UNARY(exp10, exp10)
UNWEAVE_UNARY(expm1, expm1)
UNWEAVE_UNARY(log, log)
UNWEAVE_UNARY(log2, log2)
UNWEAVE_UNARY(log10, log10)
UNWEAVE_UNARY(log1p, log1p)
UNWEAVE_UNARY(logb, logb)
UNWEAVE_UNARY(rsqrt, rsqrt)
UNWEAVE_UNARY(cbrt, cbrt)
UNWEAVE_UNARY(rcbrt, rcbrt)
UNWEAVE_UNARY(sin, sin)
UNWEAVE_UNARY(cos, cos)
UNWEAVE_UNARY(tan, tan)
UNWEAVE_UNARY(sinpi, sinpi)
UNWEAVE_UNARY(cospi, cospi)
UNWEAVE_UNARY(asin, asin)
UNWEAVE_UNARY(acos, acos)
UNWEAVE_UNARY(atan, atan)
UNWEAVE_UNARY(sinh, sinh)
UNWEAVE_UNARY(cosh, cosh)
UNWEAVE_UNARY(tanh, tanh)
UNWEAVE_UNARY(asinh, asinh)
UNWEAVE_UNARY(acosh, acosh)
UNWEAVE_UNARY(atanh, atanh)
UNWEAVE_UNARY(erf, erf)
UNWEAVE_UNARY(erfc, erfc)
UNWEAVE_UNARY(erfcx, erfcx)
UNWEAVE_UNARY(erfinv, erfinv)
UNWEAVE_UNARY(erfcinv, erfcinv)
UNWEAVE_UNARY(normcdf, normcdf)
UNWEAVE_UNARY(normcdfinv, normcdfinv)
UNWEAVE_UNARY(lgamma, lgamma)
UNWEAVE_UNARY(tgamma, tgamma)
UNWEAVE_UNARY(cyl_bessel_i0, cyl_bessel_i0)
UNWEAVE_UNARY(cyl_bessel_i1, cyl_bessel_i1)
UNWEAVE_BINARY(fmin, fmin)
UNWEAVE_BINARY(fmax, fmax)
UNWEAVE_BINARY(copysign, copysign)
UNWEAVE_BINARY(pow, pow)
UNWEAVE_BINARY(atan2, atan2)
UNWEAVE_BINARY(hypot, hypot)
UNWEAVE_BINARY(fmod, fmod)
UNWEAVE_BINARY(remainder, remainder)
UNWEAVE_BINARY(nextafter, nextafter)

#undef UNWEAVE_UNARY
#undef UNWEAVE_BINARY

UNWEAVE_OPERATION __Real UNWEAVE_TYPED(fadd)(__Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(fsub)(__Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(fmul)(__Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(fdiv)(__Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(fma)(__Real, __Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(ldexp)(__Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(jn)(__Real, __Real);
UNWEAVE_OPERATION __Real UNWEAVE_TYPED(yn)(__Real, __Real);

UNWEAVE_FUNCTION(__Real, fma, (__Real x, __Real y, __Real z), { return UNWEAVE_TYPED(fma)(x, y, z); })
UNWEAVE_FUNCTION(__Real, fdim, (__Real x, __Real y), { return x <= y ? 0 : x - y; })
UNWEAVE_PLAIN(__Real, fdivide, (__Real x, __Real y), { return x / y; })
UNWEAVE_MATH __Real abs(__Real x) { return fabs(x); }
UNWEAVE_MATH __Real min(__Real x, __Real y) { return fmin(x, y); }
UNWEAVE_MATH __Real max(__Real x, __Real y) { return fmax(x, y); }

UNWEAVE_FUNCTION(bool, isnan, (__Real x), { return x != x; })
UNWEAVE_FUNCTION(bool, isinf, (__Real x), { return fabs(x) == INFINITY; })
UNWEAVE_MATH bool isfinite(__Real x) { return fabs(x) < INFINITY; }
UNWEAVE_MATH bool isnormal(__Real x) { return isfinite(x) & (fabs(x) >= (sizeof x == 4 ? __FLT_MIN__ : __DBL_MIN__)); }
UNWEAVE_MATH bool signbit(__Real x) { return copysign(__Real(1), x) < 0; }
UNWEAVE_MATH int fpclassify(__Real x) {
  return isnan(x) ? FP_NAN : isinf(x) ? FP_INFINITE : isnormal(x) ? FP_NORMAL : x == 0 ? FP_ZERO : FP_SUBNORMAL;
}
UNWEAVE_MATH bool isless(__Real x, __Real y) { return x < y; }
UNWEAVE_MATH bool islessequal(__Real x, __Real y) { return x <= y; }
UNWEAVE_MATH bool isgreater(__Real x, __Real y) { return x > y; }
UNWEAVE_MATH bool isgreaterequal(__Real x, __Real y) { return x >= y; }
UNWEAVE_MATH bool islessgreater(__Real x, __Real y) { return (x < y) | (x > y); }
UNWEAVE_MATH bool isunordered(__Real x, __Real y) { return isnan(x) | isnan(y); }

UNWEAVE_FUNCTION(long, lrint, (__Real x), { return long(rint(x)); })
UNWEAVE_FUNCTION(long, lround, (__Real x), { return long(round(x)); })
UNWEAVE_FUNCTION(long long, llrint, (__Real x), { return lrint(x); })
UNWEAVE_FUNCTION(long long, llround, (__Real x), { return lround(x); })

UNWEAVE_FUNCTION(__Real, ldexp, (__Real x, int n), { return UNWEAVE_TYPED(ldexp)(x, __Real(n)); })
UNWEAVE_FUNCTION(__Real, scalbn, (__Real x, int n), { return ldexp(x, n); })
UNWEAVE_FUNCTION(__Real, scalbln, (__Real x, long n), { return UNWEAVE_TYPED(ldexp)(x, __Real(n)); })
UNWEAVE_FUNCTION(int, ilogb, (__Real x), { return isnan(x) ? FP_ILOGBNAN : int(logb(x)); })
UNWEAVE_FUNCTION(__Real, frexp, (__Real x, int* exponent), {
  *exponent = isfinite(x) && x != 0 ? ilogb(x) + 1 : 0;
  return ldexp(x, -*exponent);
})
// Multiplying by the sign gives a zero fraction that sign, and unlike copysign keeps the slope there.
UNWEAVE_FUNCTION(__Real, modf, (__Real x, __Real* whole), {
  __Real sign = copysign(__Real(1), x);
  *whole = trunc(x);
  return sign * (isinf(x) ? 0 : sign * x - fabs(*whole));
})
// The quotient's sign and its low three bits are all that is promised.
UNWEAVE_FUNCTION(__Real, remquo, (__Real x, __Real y, int* quotient), {
  __Real step = fabs(y), rest = fmod(fabs(x), 8 * step);
  int low = int(rint(rest / step - remainder(rest, step) / step)) & 7;
  *quotient = signbit(x) == signbit(y) ? low : -low;
  return remainder(x, y);
})

UNWEAVE_FUNCTION(void, sincos, (__Real x, __Real* sine, __Real* cosine), { *sine = sin(x), *cosine = cos(x); })
UNWEAVE_FUNCTION(void, sincospi, (__Real x, __Real* sine, __Real* cosine), { *sine = sinpi(x), *cosine = cospi(x); })

UNWEAVE_FUNCTION(__Real, j0, (__Real x), { return UNWEAVE_TYPED(jn)(0, x); })
UNWEAVE_FUNCTION(__Real, j1, (__Real x), { return UNWEAVE_TYPED(jn)(1, x); })
UNWEAVE_FUNCTION(__Real, jn, (int n, __Real x), { return UNWEAVE_TYPED(jn)(__Real(n), x); })
UNWEAVE_FUNCTION(__Real, y0, (__Real x), { return UNWEAVE_TYPED(yn)(0, x); })
UNWEAVE_FUNCTION(__Real, y1, (__Real x), { return UNWEAVE_TYPED(yn)(1, x); })
UNWEAVE_FUNCTION(__Real, yn, (int n, __Real x), { return UNWEAVE_TYPED(yn)(__Real(n), x); })

namespace __uw {

/// What rounding takes from x + y, by Knuth's two-sum.
UNWEAVE_MATH __Real errorOfSum(__Real x, __Real y) {
  __Real sum = UNWEAVE_TYPED(fadd)(x, y), ofY = sum - x;
  return (x - (sum - ofY)) + (y - ofY);
}

/// The length of a vector, from the squares of its coordinates. An infinite coordinate wins over a NaN.
class UNWEAVE_TYPED(Length) {
 public:
  template <class... Coordinates>
  UNWEAVE_MATH explicit UNWEAVE_TYPED(Length)(Coordinates... x) {
    (measure(x), ...);
    (add(x), ...);
  }

  UNWEAVE_MATH UNWEAVE_TYPED(Length)(int count, const __Real* x) {
    for (int i = 0; i < count; ++i) measure(x[i]);
    for (int i = 0; i < count; ++i) add(x[i]);
  }

  UNWEAVE_MATH __Real value() const { return sqrt(squares()) / scale(); }

  /// In double CUDA promises one ulp, which takes a step of Newton's method on the exact sum.
  UNWEAVE_MATH __Real reciprocal() const {
    __Real root = rsqrt(squares()), square = UNWEAVE_TYPED(fmul)(root, root);
    __Real residual = fma(-sum_, square, __Real(1)) - sum_ * fma(root, root, -square) - lost_ * square;
    return scale() * (!kSingle && isfinite(residual) ? fma(root / 2, residual, root) : root);
  }

 private:
  static constexpr bool kSingle = sizeof(__Real) == 4;

  /// A power of two that brings the length to where even its cube, which the derivative needs, is in range.
  UNWEAVE_MATH __Real scale() const {
    constexpr __Real limit = kSingle ? 0x1p42 : 0x1p340;
    return largest_ > limit ? 1 / (limit * limit) : largest_ < 1 / limit ? limit * limit : 1;
  }

  UNWEAVE_MATH __Real squares() const { return isinf(largest_) ? INFINITY : sum_; }
  UNWEAVE_MATH void measure(__Real x) { largest_ = fmax(largest_, fabs(x)); }

  UNWEAVE_MATH void add(__Real x) {
    x *= scale();
    __Real square = UNWEAVE_TYPED(fmul)(x, x);
    if (!kSingle) lost_ += fma(x, x, -square) + errorOfSum(sum_, square);
    sum_ += square;
  }

  __Real largest_ = 0, sum_ = 0, lost_ = 0;
};

}  // namespace __uw

#define __Length __uw::UNWEAVE_TYPED(Length)
UNWEAVE_MATH __Real hypot(__Real x, __Real y, __Real z) { return __Length(x, y, z).value(); }
UNWEAVE_PLAIN(__Real, norm3d, (__Real x, __Real y, __Real z), { return __Length(x, y, z).value(); })
UNWEAVE_PLAIN(__Real, norm4d, (__Real x, __Real y, __Real z, __Real w), { return __Length(x, y, z, w).value(); })
UNWEAVE_FUNCTION(__Real, norm, (int count, const __Real* x), { return __Length(count, x).value(); })
UNWEAVE_PLAIN(__Real, rhypot, (__Real x, __Real y), { return __Length(x, y).reciprocal(); })
UNWEAVE_PLAIN(__Real, rnorm3d, (__Real x, __Real y, __Real z), { return __Length(x, y, z).reciprocal(); })
UNWEAVE_PLAIN(__Real, rnorm4d, (__Real x, __Real y, __Real z, __Real w), { return __Length(x, y, z, w).reciprocal(); })
UNWEAVE_FUNCTION(__Real, rnorm, (int count, const __Real* x), { return __Length(count, x).reciprocal(); })
#undef __Length
