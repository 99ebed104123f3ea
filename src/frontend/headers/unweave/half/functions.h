// Arithmetic, comparisons, shuffles and atomics of __Half and __Pair. Each formula is in the floats x, y and z.

#define UNWEAVE_UNARY(name, pairName, ...) \
  UNWEAVE_ANYWHERE __Half name(__Half a) { \
    float x = a;                           \
    return __VA_ARGS__;                    \
  }                                        \
  UNWEAVE_ANYWHERE __Pair pairName(__Pair a) { return {name(a.x), name(a.y)}; }
#define UNWEAVE_BINARY(name, pairName, ...)          \
  UNWEAVE_ANYWHERE __Half name(__Half a, __Half b) { \
    float x = a, y = b;                              \
    return __VA_ARGS__;                              \
  }                                                  \
  UNWEAVE_ANYWHERE __Pair pairName(__Pair a, __Pair b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define UNWEAVE_TERNARY(name, pairName, ...)                   \
  UNWEAVE_ANYWHERE __Half name(__Half a, __Half b, __Half c) { \
    float x = a, y = b, z = c;                                 \
    return __VA_ARGS__;                                        \
  }                                                            \
  UNWEAVE_ANYWHERE __Pair pairName(__Pair a, __Pair b, __Pair c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }

#define UNWEAVE_ARITHMETIC(name, symbol)            \
  UNWEAVE_BINARY(name, name##2, x symbol y)         \
  UNWEAVE_BINARY(name##_rn, name##2_rn, x symbol y) \
  UNWEAVE_BINARY(name##_sat, name##2_sat, __saturatef(x symbol y))
UNWEAVE_ARITHMETIC(__hadd, +)
UNWEAVE_ARITHMETIC(__hsub, -)
UNWEAVE_ARITHMETIC(__hmul, *)
UNWEAVE_BINARY(__hdiv, __h2div, x / y)
UNWEAVE_BINARY(__hmin, __hmin2, fminf(x, y))
UNWEAVE_BINARY(__hmax, __hmax2, fmaxf(x, y))
UNWEAVE_BINARY(__hmin_nan, __hmin2_nan, x != x || y != y ? NAN : fminf(x, y))
UNWEAVE_BINARY(__hmax_nan, __hmax2_nan, x != x || y != y ? NAN : fmaxf(x, y))
UNWEAVE_TERNARY(__hfma, __hfma2, fmaf(x, y, z))
UNWEAVE_TERNARY(__hfma_sat, __hfma2_sat, __saturatef(fmaf(x, y, z)))
UNWEAVE_TERNARY(__hfma_relu, __hfma2_relu, __hmax_nan(__Half(fmaf(x, y, z)), __Half(0.0f)))
UNWEAVE_UNARY(__hneg, __hneg2, -x)
UNWEAVE_UNARY(__habs, __habs2, fabsf(x))
UNWEAVE_UNARY(hrcp, h2rcp, 1 / x)
UNWEAVE_UNARY(htanh_approx, h2tanh_approx, __tanhf(x))

#define UNWEAVE_LIBRARY(name) UNWEAVE_UNARY(h##name, h2##name, name##f(x))
UNWEAVE_LIBRARY(ceil)
UNWEAVE_LIBRARY(floor)
UNWEAVE_LIBRARY(rint)
UNWEAVE_LIBRARY(trunc)
UNWEAVE_LIBRARY(sqrt)
UNWEAVE_LIBRARY(rsqrt)
UNWEAVE_LIBRARY(exp)
UNWEAVE_LIBRARY(exp2)
UNWEAVE_LIBRARY(exp10)
UNWEAVE_LIBRARY(log)
UNWEAVE_LIBRARY(log2)
UNWEAVE_LIBRARY(log10)
UNWEAVE_LIBRARY(sin)
UNWEAVE_LIBRARY(cos)
UNWEAVE_LIBRARY(tanh)

/// a b + c, as complex numbers.
UNWEAVE_ANYWHERE __Pair __hcmadd(__Pair a, __Pair b, __Pair c) {
  return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

UNWEAVE_ANYWHERE __Half __uw_one_like(__Half) { return 1.0f; }
UNWEAVE_ANYWHERE __Pair __uw_one_like(__Pair) { return {1.0f, 1.0f}; }

#define UNWEAVE_COMPARISON(name, ...)                                                                             \
  UNWEAVE_ANYWHERE bool __h##name(__Half a, __Half b) {                                                           \
    float x = a, y = b;                                                                                           \
    return __VA_ARGS__;                                                                                           \
  }                                                                                                               \
  UNWEAVE_ANYWHERE bool __hb##name##2(__Pair a, __Pair b) { return __h##name(a.x, b.x) & __h##name(a.y, b.y); }   \
  UNWEAVE_ANYWHERE __Pair __h##name##2(__Pair a, __Pair b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
  UNWEAVE_ANYWHERE unsigned __h##name##2_mask(__Pair a, __Pair b) {                                               \
    return (__h##name(a.x, b.x) ? 0xffffu : 0) | (__h##name(a.y, b.y) ? 0xffff0000u : 0);                         \
  }
UNWEAVE_COMPARISON(eq, x == y)
UNWEAVE_COMPARISON(ne, (x < y) | (x > y))
UNWEAVE_COMPARISON(lt, x < y)
UNWEAVE_COMPARISON(gt, x > y)
UNWEAVE_COMPARISON(le, x <= y)
UNWEAVE_COMPARISON(ge, x >= y)
UNWEAVE_COMPARISON(equ, !(x < y) & !(x > y))
UNWEAVE_COMPARISON(neu, x != y)
UNWEAVE_COMPARISON(ltu, !(x >= y))
UNWEAVE_COMPARISON(gtu, !(x <= y))
UNWEAVE_COMPARISON(leu, !(x > y))
UNWEAVE_COMPARISON(geu, !(x < y))
UNWEAVE_ANYWHERE bool __hisnan(__Half a) { return __hneu(a, a); }
UNWEAVE_ANYWHERE __Pair __hisnan2(__Pair a) { return __hneu2(a, a); }
UNWEAVE_ANYWHERE int __hisinf(__Half a) { return (float(a) == INFINITY) - (float(a) == -INFINITY); }

#define UNWEAVE_SHUFFLE(name, Lane)                                                         \
  UNWEAVE_DEVICE __Pair name(unsigned mask, __Pair a, Lane lane, int width = warpSize) {    \
    return __builtin_bit_cast(__Pair, name(mask, __builtin_bit_cast(int, a), lane, width)); \
  }                                                                                         \
  UNWEAVE_DEVICE __Half name(unsigned mask, __Half a, Lane lane, int width = warpSize) {    \
    return name(mask, float(a), lane, width);                                               \
  }
UNWEAVE_SHUFFLE(__shfl_sync, int)
UNWEAVE_SHUFFLE(__shfl_up_sync, unsigned)
UNWEAVE_SHUFFLE(__shfl_down_sync, unsigned)
UNWEAVE_SHUFFLE(__shfl_xor_sync, int)

UNWEAVE_DEVICE __Half atomicAdd(__Half* address, __Half a) {
  a.__x = __uw::atomicAddHalf(&address->__x, a.__x);
  return a;
}
UNWEAVE_DEVICE __Pair atomicAdd(__Pair* address, __Pair a) {
  return {atomicAdd(&address->x, a.x), atomicAdd(&address->y, a.y)};
}

#undef UNWEAVE_UNARY
#undef UNWEAVE_BINARY
#undef UNWEAVE_TERNARY
#undef UNWEAVE_ARITHMETIC
#undef UNWEAVE_LIBRARY
#undef UNWEAVE_COMPARISON
#undef UNWEAVE_SHUFFLE
