// The fast intrinsics, arithmetic with a stated rounding, and conversions. Directed rounding is exact where it is
// defined, and is left out for results in double and for sources of 64 bits that are integers.
#pragma once

#define UNWEAVE_FAST(name, mnemonic)                           \
  UNWEAVE_OPERATION float __uw_##mnemonic##_f32_approx(float); \
  UNWEAVE_MATH float name(float x) { return __uw_##mnemonic##_f32_approx(x); }
UNWEAVE_FAST(__expf, exp)
UNWEAVE_FAST(__exp10f, exp10)
UNWEAVE_FAST(__logf, log)
UNWEAVE_FAST(__log2f, log2)
UNWEAVE_FAST(__log10f, log10)
UNWEAVE_FAST(__sinf, sin)
UNWEAVE_FAST(__cosf, cos)
UNWEAVE_FAST(__tanf, tan)
UNWEAVE_FAST(__tanhf, tanh)
#undef UNWEAVE_FAST

UNWEAVE_OPERATION float __uw_pow_f32_approx(float, float);
UNWEAVE_OPERATION float __uw_fdiv_f32_approx(float, float);
UNWEAVE_MATH float __powf(float x, float y) { return __uw_pow_f32_approx(x, y); }
UNWEAVE_MATH float __fdividef(float x, float y) { return __uw_fdiv_f32_approx(x, y); }
UNWEAVE_MATH void __sincosf(float x, float* sine, float* cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
// The sum makes a zero positive.
UNWEAVE_MATH float __saturatef(float x) { return fminf(fmaxf(x, 0), 1) + 0.0f; }

UNWEAVE_MATH float __fadd_rn(float x, float y) { return __uw_fadd_f32(x, y); }
UNWEAVE_MATH float __fsub_rn(float x, float y) { return __uw_fsub_f32(x, y); }
UNWEAVE_MATH float __fmul_rn(float x, float y) { return __uw_fmul_f32(x, y); }
UNWEAVE_MATH float __fdiv_rn(float x, float y) { return __uw_fdiv_f32(x, y); }
UNWEAVE_MATH float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
UNWEAVE_MATH float __fmaf_ieee_rn(float x, float y, float z) { return fma(x, y, z); }
UNWEAVE_MATH float __frcp_rn(float x) { return __fdiv_rn(1, x); }
UNWEAVE_MATH float __fsqrt_rn(float x) { return sqrt(x); }
UNWEAVE_MATH float __frsqrt_rn(float x) { return float(rsqrt(double(x))); }

UNWEAVE_MATH double __dadd_rn(double x, double y) { return __uw_fadd_f64(x, y); }
UNWEAVE_MATH double __dsub_rn(double x, double y) { return __uw_fsub_f64(x, y); }
UNWEAVE_MATH double __dmul_rn(double x, double y) { return __uw_fmul_f64(x, y); }
UNWEAVE_MATH double __ddiv_rn(double x, double y) { return __uw_fdiv_f64(x, y); }
UNWEAVE_MATH double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
UNWEAVE_MATH double __drcp_rn(double x) { return __ddiv_rn(1, x); }
UNWEAVE_MATH double __dsqrt_rn(double x) { return sqrt(x); }

namespace __uw {

/// The least float that is not below `x + error`, where `error` is too small to change `x`.
UNWEAVE_MATH float roundUp(double x, double error = 0) {
  float nearest = float(x);
  return (x - nearest) + error > 0 ? nextafterf(nearest, INFINITY) : nearest;
}

UNWEAVE_MATH float round_ru(double x) { return roundUp(x); }
UNWEAVE_MATH float round_rd(double x) { return -roundUp(-x); }
UNWEAVE_MATH float round_rz(double x) { return x > 0 ? round_rd(x) : round_ru(x); }
UNWEAVE_MATH float sum_ru(double x, double y) { return roundUp(__dadd_rn(x, y), errorOfSum(x, y)); }
UNWEAVE_MATH float sum_rd(double x, double y) { return -sum_ru(-x, -y); }
UNWEAVE_MATH float sum_rz(double x, double y) { return x > -y ? sum_rd(x, y) : sum_ru(x, y); }

}  // namespace __uw

// In double, a product of floats is exact, and a quotient or a root of floats is a float only if it is exact.
#define UNWEAVE_DIRECTED(mode)                                                                                 \
  UNWEAVE_MATH float __fadd_##mode(float x, float y) { return __uw::sum_##mode(x, y); }                        \
  UNWEAVE_MATH float __fsub_##mode(float x, float y) { return __uw::sum_##mode(x, -y); }                       \
  UNWEAVE_MATH float __fmul_##mode(float x, float y) { return __uw::round_##mode(__dmul_rn(x, y)); }           \
  UNWEAVE_MATH float __fdiv_##mode(float x, float y) { return __uw::round_##mode(__ddiv_rn(x, y)); }           \
  UNWEAVE_MATH float __fmaf_##mode(float x, float y, float z) { return __uw::sum_##mode(__dmul_rn(x, y), z); } \
  UNWEAVE_MATH float __fmaf_ieee_##mode(float x, float y, float z) { return __fmaf_##mode(x, y, z); }          \
  UNWEAVE_MATH float __frcp_##mode(float x) { return __fdiv_##mode(1, x); }                                    \
  UNWEAVE_MATH float __fsqrt_##mode(float x) { return __uw::round_##mode(__dsqrt_rn(x)); }                     \
  UNWEAVE_MATH float __double2float_##mode(double x) { return __uw::round_##mode(x); }                         \
  UNWEAVE_MATH float __int2float_##mode(int x) { return __uw::round_##mode(x); }                               \
  UNWEAVE_MATH float __uint2float_##mode(unsigned x) { return __uw::round_##mode(x); }
UNWEAVE_DIRECTED(ru)
UNWEAVE_DIRECTED(rd)
UNWEAVE_DIRECTED(rz)
#undef UNWEAVE_DIRECTED

UNWEAVE_MATH float __double2float_rn(double x) { return float(x); }

// Conversions to an integer saturate, and take a NaN where a cast does.
#define UNWEAVE_CONVERSIONS(Float, name, Integer)                            \
  UNWEAVE_MATH Integer __##Float##2##name##_rn(Float x) { return rint(x); }  \
  UNWEAVE_MATH Integer __##Float##2##name##_ru(Float x) { return ceil(x); }  \
  UNWEAVE_MATH Integer __##Float##2##name##_rd(Float x) { return floor(x); } \
  UNWEAVE_MATH Integer __##Float##2##name##_rz(Float x) { return x; }        \
  UNWEAVE_MATH Float __##name##2##Float##_rn(Integer x) { return x; }
UNWEAVE_CONVERSIONS(float, int, int)
UNWEAVE_CONVERSIONS(float, uint, unsigned)
UNWEAVE_CONVERSIONS(float, ll, long long)
UNWEAVE_CONVERSIONS(float, ull, unsigned long long)
UNWEAVE_CONVERSIONS(double, int, int)
UNWEAVE_CONVERSIONS(double, uint, unsigned)
UNWEAVE_CONVERSIONS(double, ll, long long)
UNWEAVE_CONVERSIONS(double, ull, unsigned long long)
#undef UNWEAVE_CONVERSIONS

UNWEAVE_MATH int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
UNWEAVE_MATH unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
UNWEAVE_MATH float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
UNWEAVE_MATH float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
UNWEAVE_MATH long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
UNWEAVE_MATH double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
UNWEAVE_MATH int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
UNWEAVE_MATH int __double2loint(double x) { return int(__double_as_longlong(x)); }
UNWEAVE_MATH double __hiloint2double(int high, int low) {
  return __builtin_bit_cast(double, (unsigned long)unsigned(high) << 32 | unsigned(low));
}

UNWEAVE_MATH float nanf(const char*) { return NAN; }
UNWEAVE_MATH double nan(const char*) { return NAN; }
UNWEAVE_MATH int __isnanf(float x) { return isnan(x); }
UNWEAVE_MATH int __isnan(double x) { return isnan(x); }
UNWEAVE_MATH int __isinff(float x) { return isinf(x); }
UNWEAVE_MATH int __isinf(double x) { return isinf(x); }
UNWEAVE_MATH int __finitef(float x) { return isfinite(x); }
UNWEAVE_MATH int __finite(double x) { return isfinite(x); }
UNWEAVE_MATH int __signbitf(float x) { return signbit(x); }
UNWEAVE_MATH int __signbit(double x) { return signbit(x); }
