#include "cpu/math/MathRoutines.h"

#include <cmath>
#include <limits>

#include "ir/MathReference.h"

// SLEEF(opcode, name, accuracy, limit in float, limit in double), where a limit is `trustedUpTo`.
#define UNWEAVE_SLEEF_FUNCTIONS           \
  SLEEF(Exp, exp, u10, kAll, kAll)        \
  SLEEF(Exp2, exp2, u10, kAll, kAll)      \
  SLEEF(Exp10, exp10, u10, kAll, kAll)    \
  SLEEF(Expm1, expm1, u10, kAll, kAll)    \
  SLEEF(Log, log, u10, kAll, kAll)        \
  SLEEF(Log2, log2, u10, kAll, kAll)      \
  SLEEF(Log10, log10, u10, kAll, kAll)    \
  SLEEF(Log1p, log1p, u10, 1e38, 1e307)   \
  SLEEF(Cbrt, cbrt, u10, kAll, kAll)      \
  SLEEF(Sin, sin, u10, kAll, kAll)        \
  SLEEF(Cos, cos, u10, kAll, kAll)        \
  SLEEF(Tan, tan, u10, kAll, kAll)        \
  SLEEF(SinPi, sinpi, u05, 1e6, 1e8)      \
  SLEEF(CosPi, cospi, u05, 1e6, 1e8)      \
  SLEEF(Asin, asin, u10, kAll, kAll)      \
  SLEEF(Acos, acos, u10, kAll, kAll)      \
  SLEEF(Atan, atan, u10, kAll, kAll)      \
  SLEEF(Sinh, sinh, u10, 88, 709)         \
  SLEEF(Cosh, cosh, u10, 88, 709)         \
  SLEEF(Tanh, tanh, u10, kAll, kAll)      \
  SLEEF(Asinh, asinh, u10, 1e19, 1e154)   \
  SLEEF(Acosh, acosh, u10, 1e19, 1e154)   \
  SLEEF(Atanh, atanh, u10, kAll, kAll)    \
  SLEEF(Erf, erf, u10, kAll, kAll)        \
  SLEEF(Erfc, erfc, u15, kAll, kAll)      \
  SLEEF(Lgamma, lgamma, u10, 1e36, 1e305) \
  SLEEF(Tgamma, tgamma, u10, 30, 170)     \
  SLEEF(Pow, pow, u10, kAll, kAll)        \
  SLEEF(Atan2, atan2, u10, kAll, kAll)    \
  SLEEF(Hypot, hypot, u05, kAll, kAll)

// sleef.h declares only the versions that this file's own instruction set could call. Those named finz (with fused
// multiply-add) and cinz (without) are the ones that treat each lane by itself.
#define SLEEF(opcode, name, accuracy, ...)                                                            \
  extern "C" void Sleef_finz_##name##f8_##accuracy##avx2(), Sleef_finz_##name##d4_##accuracy##avx2(), \
      Sleef_cinz_##name##f4_##accuracy##sse2(), Sleef_cinz_##name##d2_##accuracy##sse2();
UNWEAVE_SLEEF_FUNCTIONS
#undef SLEEF

namespace unweave::cpu {
namespace {

constexpr double kAll = std::numeric_limits<double>::infinity();

struct Versions {
  Routine avx2, sse2;
  double trustedUpTo;
};

struct SleefFunction {
  ir::Opcode opcode;
  Versions inFloat, inDouble;
};

constexpr SleefFunction kSleef[] = {
#define ROUTINE(function, lanes) {"unweave_" #function, function, lanes}
#define SLEEF(opcode, name, accuracy, floatLimit, doubleLimit)                                              \
  {ir::Opcode::opcode,                                                                                      \
   {ROUTINE(Sleef_finz_##name##f8_##accuracy##avx2, 8), ROUTINE(Sleef_cinz_##name##f4_##accuracy##sse2, 4), \
    floatLimit},                                                                                            \
   {ROUTINE(Sleef_finz_##name##d4_##accuracy##avx2, 4), ROUTINE(Sleef_cinz_##name##d2_##accuracy##sse2, 2), \
    doubleLimit}},
    UNWEAVE_SLEEF_FUNCTIONS
#undef SLEEF
#undef ROUTINE
};

template <class Float>
Float reference(Float x, Float y, int tag) {
  auto opcode = static_cast<ir::Opcode>(tag);
  return opcode == ir::Opcode::NextAfter ? std::nextafter(x, y) : static_cast<Float>(ir::referenceMath(opcode, x, y));
}

}  // namespace

std::optional<SleefRoutine> findSleefRoutine(ir::Opcode opcode, bool isSingle, MathInstructions instructions) {
  for (const SleefFunction& function : kSleef) {
    if (function.opcode != opcode) continue;
    const Versions& versions = isSingle ? function.inFloat : function.inDouble;
    return SleefRoutine{instructions == MathInstructions::Avx2 ? versions.avx2 : versions.sse2, versions.trustedUpTo};
  }
  return std::nullopt;
}

Routine referenceRoutine(bool isSingle) {
  using Address = decltype(Routine::address);
  if (isSingle) return {"unweave_reference_float", reinterpret_cast<Address>(&reference<float>), 1};
  return {"unweave_reference_double", reinterpret_cast<Address>(&reference<double>), 1};
}

std::vector<Routine> allRoutines() {
  std::vector<Routine> routines = {referenceRoutine(true), referenceRoutine(false)};
  for (const auto& [opcode, inFloat, inDouble] : kSleef)
    routines.insert(routines.end(), {inFloat.avx2, inFloat.sse2, inDouble.avx2, inDouble.sse2});
  return routines;
}

}  // namespace unweave::cpu
