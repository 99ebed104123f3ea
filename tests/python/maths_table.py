"""Every function of the maths header, with an independent reference and CUDA's documented error bound."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce

import mpmath as mp
import numpy as np
from scipy import special

INF, NAN = np.inf, np.nan
LIBM = ctypes.CDLL("libm.so.6")


@dataclass(frozen=True)
class Row:
    #: C++ in x, y and z, all of type T. `{f}` is the suffix of the single-precision name.
    expression: str
    #: Takes one array for each variable in use. A result in long double is rounded to T; any other is exact.
    reference: Callable
    #: The bound in float and in double; None where the function does not exist in that type.
    ulps: tuple = (0, 0)
    #: Where the derivative is tested, for each variable; None if there is none.
    domain: tuple | None = (-3, 3)
    signed_zeros: bool = True


def wide(function):
    return lambda *args: function(*(arg.astype(np.longdouble) for arg in args))


def libm(name):
    """The C library's function, in the type of the arguments."""

    def call(*args):
        single = args[0].dtype == np.float32
        c_type = ctypes.c_float if single else ctypes.c_double
        function = ctypes.CFUNCTYPE(c_type, *[c_type] * len(args))((name + "f" * single, LIBM))
        return np.array([function(*point) for point in zip(*args, strict=True)], args[0].dtype)

    return call


def precise(function, limits, inside=(-INF, INF), flat_beyond=INF):
    """An mpmath function. `limits` gives its values at special points; otherwise it is a NaN outside `inside`."""
    limits = {repr(float(point)): value for point, value in limits.items()}

    @cache
    def at(text):
        x = float(text)
        if text in limits or (x == 0 and "0.0" in limits):
            return np.longdouble(limits.get(text, limits.get("0.0")))
        if not inside[0] < x < inside[1]:
            return np.longdouble(NAN)
        with mp.workprec(110):
            value = mp.mpf(function(mp.mpf(np.clip(x, -flat_beyond, flat_beyond))))
            if not mp.isfinite(value):
                return np.longdouble(float(value))
            fraction, exponent = mp.frexp(value)
            high = float(fraction)
            return np.ldexp(np.longdouble(high) + float(fraction - high), max(-9999, min(exponent, 9999)))

    return lambda xs: np.array([at(repr(float(x))) for x in xs])


def odd(function):
    return lambda x: np.copysign(np.longdouble(1), x) * function(np.abs(x))


def rounding(mode, function):
    """Runs `function` with the processor's rounding mode changed."""

    def call(*args):
        LIBM.fesetround({"rn": 0, "rd": 0x400, "ru": 0x800, "rz": 0xC00}[mode])
        try:
            return function(*args)
        finally:
            LIBM.fesetround(0)

    return call


def to_integer(x, dtype=np.int32):
    """Toward zero and saturating. A NaN gives the highest bit if either type has 64, and otherwise 0."""
    limits = np.iinfo(dtype)
    for_nan = (limits.min or 1 << limits.bits - 1) if 64 in (limits.bits, 8 * x.itemsize) else 0
    return np.clip(np.where(np.isnan(x), for_nan, x.astype(np.longdouble)), limits.min, limits.max).astype(dtype)


def erfcinv(q):
    if q > 1:
        return -erfcinv(2 - q)
    root = mp.mpf(special.erfcinv(max(float(q), 1e-310)))
    for _ in range(6):
        root += mp.log(mp.erfc(root) / q) * mp.erfc(root) * mp.exp(root**2) * mp.sqrt(mp.pi) / 2
    return root


def erfcx(x):
    if x > 1e6:
        return (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi))
    return INF if x < -30 else mp.erfc(x) * mp.exp(x * x)


def is_pole(x):
    return x < 0 and mp.isint(x)


def length(*coordinates):
    return reduce(np.hypot, coordinates)


def remquo_bits(x, y):
    quotient = ctypes.c_int()
    remquo = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double, ctypes.c_void_p)(("remquo", LIBM))

    def at(a, b):
        return 0 if np.isnan(remquo(a, b, ctypes.byref(quotient))) else int(np.fmod(quotient.value, 8))

    return np.array([at(a, b) for a, b in zip(x, y, strict=True)])


def fpclassify(x):
    return np.select([np.isnan(x), np.isinf(x), x == 0, np.abs(x) < np.finfo(x.dtype).tiny], [0, 1, 2, 3], 4)


def bessel_j(order):
    even = precise(partial(mp.besselj, order), {0: order == 0, INF: 0})
    return odd(even) if order % 2 else lambda x: even(np.abs(x))


def bessel_y(order):
    return precise(partial(mp.bessely, order), {0: -INF, INF: 0}, (0, INF))


def tgamma(x):
    finite = precise(lambda v: NAN if is_pole(v) else mp.gamma(v), {0: INF, INF: INF})(x)
    return np.where(x == 0, np.copysign(finite, x), finite)


def normcdfinv(p):
    return -mp.sqrt(2) * erfcinv(2 * p)


POSITIVE, UNIT = (0.2, 3), (-0.9, 0.9)
SINPI = odd(precise(mp.sinpi, {0: 0}))
COSPI = precise(mp.cospi, {})
EXP10 = wide(lambda x: 10**x)
RSQRT = wide(lambda x: 1 / np.sqrt(x))
ROUND = libm("round")

ELEMENTARY = [
    Row("sqrt{f}(x)", np.sqrt, domain=POSITIVE),
    Row("rsqrt{f}(x)", RSQRT, (2, 1), POSITIVE),
    Row("cbrt{f}(x)", wide(np.cbrt), (1, 1)),
    Row("rcbrt{f}(x)", wide(lambda x: 1 / np.cbrt(x)), (1, 1)),
    Row("exp{f}(x)", wide(np.exp), (2, 1)),
    Row("exp2{f}(x)", wide(np.exp2), (2, 1)),
    Row("exp10{f}(x)", EXP10, (2, 1)),
    Row("expm1{f}(x)", wide(np.expm1), (1, 1)),
    Row("log{f}(x)", wide(np.log), (1, 1), POSITIVE),
    Row("log2{f}(x)", wide(np.log2), (1, 1), POSITIVE),
    Row("log10{f}(x)", wide(np.log10), (2, 1), POSITIVE),
    Row("log1p{f}(x)", wide(np.log1p), (1, 1), UNIT),
    Row("pow{f}(x, y)", wide(np.power), (4, 2), POSITIVE),
    Row("pow(x, 3)", wide(lambda x: x**3), (4, 2)),
    Row("pow(x, -5)", wide(lambda x: x**-5), (4, 2), POSITIVE),
    Row("sin{f}(x)", wide(np.sin), (2, 2)),
    Row("cos{f}(x)", wide(np.cos), (2, 2)),
    Row("tan{f}(x)", wide(np.tan), (4, 2), UNIT),
    Row("(sincos{f}(x, &a, &b), a)", wide(np.sin), (2, 2)),
    Row("(sincos{f}(x, &a, &b), b)", wide(np.cos), (2, 2)),
    Row("sinpi{f}(x)", SINPI, (1, 2)),
    Row("cospi{f}(x)", COSPI, (1, 2)),
    Row("(sincospi{f}(x, &a, &b), a)", SINPI, (1, 2)),
    Row("(sincospi{f}(x, &a, &b), b)", COSPI, (1, 2)),
    Row("asin{f}(x)", wide(np.arcsin), (2, 2), UNIT),
    Row("acos{f}(x)", wide(np.arccos), (2, 2), UNIT),
    Row("atan{f}(x)", wide(np.arctan), (2, 2)),
    Row("atan2{f}(x, y)", wide(np.arctan2), (3, 2)),
    Row("sinh{f}(x)", wide(np.sinh), (3, 2)),
    Row("cosh{f}(x)", wide(np.cosh), (2, 1)),
    Row("tanh{f}(x)", wide(np.tanh), (2, 1)),
    Row("asinh{f}(x)", wide(np.arcsinh), (3, 3)),
    Row("acosh{f}(x)", wide(np.arccosh), (4, 3), (1.1, 3)),
    Row("atanh{f}(x)", wide(np.arctanh), (3, 2), UNIT),
    Row("hypot{f}(x, y)", wide(length), (3, 2)),
    Row("rhypot{f}(x, y)", wide(lambda *v: 1 / length(*v)), (2, 1)),
    Row("std::hypot(x, y, z)", wide(length), (3, 2)),
    Row("norm3d{f}(x, y, z)", wide(length), (3, 2)),
    Row("rnorm3d{f}(x, y, z)", wide(lambda *v: 1 / length(*v)), (2, 1)),
    Row("norm4d{f}(x, y, z, y)", wide(lambda x, y, z: length(x, y, z, y)), (3, 2)),
    Row("rnorm4d{f}(x, y, z, y)", wide(lambda x, y, z: 1 / length(x, y, z, y)), (2, 1)),
    Row("norm{f}(3, Vector<T>{{x, y, z}}.at)", wide(length), (3, 2)),
    Row("rnorm{f}(3, Vector<T>{{x, y, z}}.at)", wide(lambda *v: 1 / length(*v)), (2, 1)),
]

# CUDA promises less for the Bessel functions beyond 8, and for lgamma below -2. Here one bound holds throughout.
SPECIAL = [
    Row("erf{f}(x)", odd(precise(mp.erf, {INF: 1}, flat_beyond=40)), (2, 2)),
    Row("erfc{f}(x)", precise(mp.erfc, {INF: 0, -INF: 2}, flat_beyond=40), (4, 5)),
    Row("erfcx{f}(x)", precise(erfcx, {INF: 0, -INF: INF}), (4, 4), (-2, 12)),
    Row("erfinv{f}(x)", odd(precise(mp.erfinv, {1: INF}, (-1, 1))), (2, 5), UNIT),
    Row("erfcinv{f}(x)", precise(erfcinv, {0: INF, 1: 0, 2: -INF}, (0, 2)), (4, 6), (0.1, 1.9)),
    Row("normcdf{f}(x)", precise(mp.ncdf, {INF: 1, -INF: 0}, flat_beyond=40), (5, 5)),
    Row("normcdfinv{f}(x)", precise(normcdfinv, {0: -INF, 0.5: 0, 1: INF}, (0, 1)), (5, 8), (0.1, 0.9)),
    Row(
        "lgamma{f}(x)",
        precise(lambda x: INF if is_pole(x) else mp.loggamma(x).real, {0: INF, INF: INF, -INF: INF}),
        (6, 4),
    ),
    Row("tgamma{f}(x)", tgamma, (5, 10)),
    Row("j0{f}(x)", bessel_j(0), (9, 7)),
    Row("j1{f}(x)", bessel_j(1), (9, 7)),
    Row("jn{f}(3, x)", bessel_j(3), (9, 7)),
    Row("jn{f}(2000000000, fmin(fabs(x), T(900)))", np.zeros_like),
    Row("jn{f}(-1, x)", lambda x: x * NAN, domain=None),
    Row("y0{f}(x)", bessel_y(0), (9, 7), POSITIVE),
    Row("y1{f}(x)", bessel_y(1), (9, 7), POSITIVE),
    Row("yn{f}(2, x)", bessel_y(2), (7, 7), POSITIVE),
    Row("cyl_bessel_i0{f}(x)", precise(partial(mp.besseli, 0), {INF: INF, -INF: INF}, flat_beyond=800), (6, 6)),
    Row("cyl_bessel_i1{f}(x)", odd(precise(partial(mp.besseli, 1), {INF: INF}, flat_beyond=800)), (6, 6)),
]

EXACT = [
    Row("fabs{f}(x)", np.abs),
    Row("abs(x)", np.abs),
    Row("copysign{f}(x, y)", np.copysign),
    Row("fmin{f}(x, y)", np.fmin, signed_zeros=False),
    Row("fmax{f}(x, y)", np.fmax, signed_zeros=False),
    Row("min(x, y)", np.fmin, signed_zeros=False),
    Row("max(x, y)", np.fmax, signed_zeros=False),
    Row("fdim{f}(x, y)", libm("fdim")),
    Row("fdivide{f}(x, y)", np.divide),
    Row("fma{f}(x, y, z)", libm("fma")),
    Row("floor{f}(x)", np.floor),
    Row("ceil{f}(x)", np.ceil),
    Row("trunc{f}(x)", np.trunc),
    Row("rint{f}(x)", np.rint),
    Row("nearbyint{f}(x)", np.rint),
    Row("round{f}(x)", ROUND),
    Row("lrint{f}(x)", lambda x: to_integer(np.rint(x), np.int64)),
    Row("llrint{f}(x)", lambda x: to_integer(np.rint(x), np.int64)),
    Row("lround{f}(x)", lambda x: to_integer(ROUND(x), np.int64)),
    Row("llround{f}(x)", lambda x: to_integer(ROUND(x), np.int64)),
    Row("fmod{f}(x, y)", np.fmod),
    Row("remainder{f}(x, y)", libm("remainder")),
    Row("remquo{f}(x, y, &n)", libm("remainder")),
    Row("(remquo{f}(x, y, &n), n)", remquo_bits),
    Row("modf{f}(x, &a)", lambda x: np.modf(x)[0]),
    Row("(modf{f}(x, &a), a)", lambda x: np.modf(x)[1]),
    Row("frexp{f}(x, &n)", lambda x: np.frexp(x)[0]),
    Row("(frexp{f}(x, &n), n)", lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0)),
    Row("logb{f}(x)", libm("logb")),
    Row("ilogb{f}(x)", lambda x: to_integer(np.where(np.isnan(x), -INF, libm("logb")(x)))),
    *(Row(name + "{f}(x, int(y))", lambda x, y: np.ldexp(x, to_integer(y))) for name in ("ldexp", "scalbn", "scalbln")),
    Row("nextafter{f}(x, y)", libm("nextafter")),
    Row('nan{f}("") + x', lambda x: x * NAN, domain=None),
    Row("abs(n = x)", lambda x: np.abs(to_integer(x)), domain=None),
    Row("labs(n = x) + llabs(n)", lambda x: 2 * np.abs(to_integer(x).astype(np.int64))),
]

PREDICATES = [
    *(Row(name + "(x)", np.isnan) for name in ("isnan", "isnan{f}", "__isnan{f}")),
    *(Row(name + "(x)", np.isinf) for name in ("isinf", "isinf{f}", "__isinf{f}")),
    *(Row(name + "(x)", np.isfinite) for name in ("isfinite", "__finite{f}")),
    *(Row(name + "(x)", np.signbit) for name in ("signbit", "__signbit{f}")),
    Row("isnormal(x)", lambda x: fpclassify(x) == 4),
    Row("fpclassify(x)", fpclassify),
    Row("isless(x, y)", np.less),
    Row("islessequal(x, y)", np.less_equal),
    Row("isgreater(x, y)", np.greater),
    Row("isgreaterequal(x, y)", np.greater_equal),
    Row("islessgreater(x, y)", lambda x, y: (x < y) | (x > y)),
    Row("isunordered(x, y)", lambda x, y: np.isnan(x) | np.isnan(y)),
]

FLOAT, DOUBLE = (0, None), (None, 0)

# The fast intrinsics are held to the bounds of the functions that they stand for.
FAST = [
    Row("__expf(x)", wide(np.exp), (2, None)),
    Row("__exp10f(x)", EXP10, (2, None)),
    Row("__logf(x)", wide(np.log), (1, None), POSITIVE),
    Row("__log2f(x)", wide(np.log2), (1, None), POSITIVE),
    Row("__log10f(x)", wide(np.log10), (2, None), POSITIVE),
    Row("__sinf(x)", wide(np.sin), (2, None)),
    Row("__cosf(x)", wide(np.cos), (2, None)),
    Row("(__sincosf(x, &a, &b), a)", wide(np.sin), (2, None)),
    Row("(__sincosf(x, &a, &b), b)", wide(np.cos), (2, None)),
    Row("__tanf(x)", wide(np.tan), (4, None), UNIT),
    Row("__tanhf(x)", wide(np.tanh), (2, None)),
    Row("__powf(x, y)", wide(np.power), (4, None), POSITIVE),
    Row("__fdividef(x, y)", np.divide, FLOAT),
    Row("__saturatef(x)", lambda x: np.fmin(np.fmax(x, 0), 1) + 0, FLOAT),
    Row("__frsqrt_rn(x)", RSQRT, FLOAT, POSITIVE),
]

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
INTEGERS = {"int": np.int32, "uint": np.uint32, "ll": np.int64, "ull": np.uint64}
TO_WHOLE = {"rn": np.rint, "ru": np.ceil, "rd": np.floor, "rz": np.trunc}


def rounded_arithmetic(letter, fma, mode, ulps):
    for name, function in ARITHMETIC.items():
        yield Row(f"__{letter}{name}_{mode}(x, y)", rounding(mode, function), ulps)
    for name in fma:
        yield Row(f"__{name}_{mode}(x, y, z)", rounding(mode, libm("fma")), ulps)
    yield Row(f"__{letter}rcp_{mode}(x)", rounding(mode, np.reciprocal), ulps)
    yield Row(f"__{letter}sqrt_{mode}(x)", rounding(mode, np.sqrt), ulps, POSITIVE)


def conversions(real, ulps, mode, integer):
    """To an integer, and that integer back again where the header can round that way."""
    there = f"__{real}2{integer}_{mode}(x)"

    def whole(x):
        return to_integer(TO_WHOLE[mode](x), INTEGERS[integer])

    yield Row(there, whole, ulps)
    if mode == "rn" or (real == "float" and integer in ("int", "uint")):
        # Setting the low bits gives an integer that needs rounding.
        back = rounding(mode, lambda n, x: n.astype(x.dtype))
        yield Row(f"__{integer}2{real}_{mode}({there} | 5)", lambda x: back(whole(x) | 5, x), ulps)


ROUNDED = [
    *rounded_arithmetic("d", ["fma"], "rn", DOUBLE),
    *(row for mode in TO_WHOLE for row in rounded_arithmetic("f", ["fmaf", "fmaf_ieee"], mode, FLOAT)),
    *(Row(f"__double2float_{mode}(x)", rounding(mode, np.float32), DOUBLE, None) for mode in TO_WHOLE),
    *(
        row
        for real, ulps in (("float", FLOAT), ("double", DOUBLE))
        for mode in TO_WHOLE
        for integer in INTEGERS
        for row in conversions(real, ulps, mode, integer)
    ),
]

BITS = [
    Row("__float_as_int(x)", lambda x: x.view(np.int32), FLOAT, None),
    Row("__float_as_uint(x)", lambda x: x.view(np.uint32), FLOAT, None),
    Row("__int_as_float(x)", lambda x: to_integer(x).view(np.float32), FLOAT, None),
    Row("__uint_as_float(x)", lambda x: to_integer(x, np.uint32).view(np.float32), FLOAT, None),
    Row("__double_as_longlong(x)", lambda x: x.view(np.int64), DOUBLE, None),
    Row("__longlong_as_double(x)", lambda x: to_integer(x, np.int64).view(np.float64), DOUBLE, None),
    Row("__double2hiint(x)", lambda x: x.view(np.int32)[1::2], DOUBLE, None),
    Row("__double2loint(x)", lambda x: x.view(np.int32)[::2], DOUBLE, None),
    Row(
        "__hiloint2double(x, y)",
        lambda x, y: np.stack([to_integer(y), to_integer(x)], 1).view(np.float64)[:, 0],
        DOUBLE,
        None,
    ),
]

ROWS = [*ELEMENTARY, *SPECIAL, *EXACT, *PREDICATES, *FAST, *ROUNDED, *BITS]
