"""Functions of f32 scalars and vectors, with a relative error of a few ulp and NumPy's NaN and inf."""

import math
from collections.abc import Sequence

from pdlib.cpu.codegen.control import when
from pdlib.cpu.codegen.memory import Variable
from pdlib.cpu.codegen.registers import Register, alike, any_lane, call, constant, intrinsic, maximum, minimum, select
from pdlib.cpu.codegen.target import target

_LN2 = math.log(2)
# The high parts are so short that their products with a whole number of turns are exact.
_LN2_HIGH = 0.693359375
_HALF_PI_HIGH, _HALF_PI_LOW = 1.5707963267341256, 6.077100506506192e-11
_LARGEST_REDUCED_ANGLE = 2.0**20
# Adding this rounds to a whole number, and leaves that number in the lowest bits with the bias of an exponent.
_ROUNDER = 1.5 * 2**23 + 127
_ROUND_DOWN = 0b1001  # as AVX-512 spells it

# Minimax fits of the relative error, lowest power first.
_EXP = (1.0, 0.999999707, 0.499991483, 0.166676376, 0.0418981029, 0.00829028464)  # within ln(2) / 2
_EXP2 = (1.0, 0.693151312, 0.24016445, 0.0557999134, 0.00901702996, 0.00186713021)  # from 0 to 1
_EXPM1 = (0.499999982, 0.166665435, 0.0416672004, 0.00836653895, 0.00138825193)  # (expm1(r) - r) / r**2
_SIN = (1.0, -0.166666546, 0.00833215712, -0.000195147789)  # sin(r) / r in r**2, within pi / 4
_COS = (1.0, -0.499999997, 0.0416666201, -0.00138866747, 2.43829145e-05)
# The normal distribution's tail beyond a, over exp(-a**2 / 2), up to where the tail underflows.
_TAIL_NUMERATOR = (0.5, 0.43759571, 0.182690685, 0.0404419951, 0.00408562852)
_TAIL_DENOMINATOR = (1.0, 1.67307627, 1.20029917, 0.468026398, 0.101379627, 0.0102410295)
_END_OF_TAIL = 14.5


def exp(x: Register) -> Register:
    """e ** x."""
    twos, rest = _split_twos(minimum(maximum(x, -104.0), 89.0))
    return _scaled(_polynomial(rest, _EXP), twos)


def exp_of_negative(x: Register) -> Register:
    """A cheaper `exp` for `x <= 0`, such as a softmax has. It gives 0 below -87.7, and keeps NaN.

    Its error may grow with `x`, by as much as rounding `x` would cause.
    """
    if _is_avx512(x):
        return select(x < -87.4, 0.0, _exp2(x * (1 / _LN2)))  # a subnormal weight would slow its products
    twos, rest = _split_twos(maximum(x, -88.0))
    return _polynomial(rest, _EXP) * _power_of_two(twos)


def expm1(x: Register) -> Register:
    """e ** x - 1."""
    twos, rest = _split_twos(minimum(maximum(x, -20.0), 89.0))
    half_scale = _power_of_two(twos - 1.0)  # the whole would overflow before the result does
    return select(abs(x) < 2.0**-25, x, (half_scale * _small_expm1(rest) + (half_scale - 0.5)) * 2.0)


def sigmoid(x: Register) -> Register:
    """1 / (1 + e ** -x)."""
    return 1.0 / (1.0 + exp(-x))


def gated(x: Register, gate: Register) -> Register:
    """x * sigmoid(gate). Far below 0 its error may grow, by as much as rounding `gate` would cause."""
    x, gate = alike(x, gate)
    return x / (1.0 + (_exp2(gate * (-1 / _LN2)) if _is_avx512(gate) else exp(-gate)))


def tanh(x: Register) -> Register:
    """The hyperbolic tangent."""
    twos, rest = _split_twos(minimum(abs(x + x), 20.0))
    scale = _power_of_two(twos)
    grown = scale * _small_expm1(rest) + (scale - 1.0)
    return intrinsic("copysign", grown / (grown + 2.0), x)


def normal_cdf(x: Register) -> Register:
    """The standard normal distribution function. Far below 0 its error grows, by less than rounding `x` would cause."""
    size = minimum(abs(x), _END_OF_TAIL)
    ratio = _polynomial(size, _TAIL_NUMERATOR) / _polynomial(size, _TAIL_DENOMINATOR)
    tail = ratio * (_exp2(size * size * (-0.5 / _LN2)) if _is_avx512(x) else exp_of_negative(size * size * -0.5))
    return select(x > 0.0, 1.0 - tail, tail)


def log(x: Register) -> Register:
    """The natural logarithm."""
    is_subnormal = x < 2.0**-126
    twos, fraction = _split_exponent(select(is_subnormal, x * 2.0**24, x))
    twos = twos - select(is_subnormal, constant(24, "f32"), 0)
    return _with_ends_of_log(x, twos * _LN2 + _small_log1p(fraction, terms=4))


def log1p(x: Register) -> Register:
    """log(1 + x)."""
    total = x + 1.0
    twos, fraction = _split_exponent(total)
    lost = (x - (total - 1.0)) / total
    return select(total.eq(1.0), x, _with_ends_of_log(total, twos * _LN2 + (_small_log1p(fraction, terms=4) + lost)))


def power(base: Register, exponent: Register) -> Register:
    """base ** exponent."""
    base, exponent = alike(base, exponent)
    size = abs(base)
    twos, fraction = _split_exponent(size.to("f64"))  # the exponent multiplies the logarithm's error
    logarithm = _with_ends_of_log(size.to("f64"), twos * _LN2 + _small_log1p(fraction, terms=6))
    product = minimum(maximum(logarithm * exponent.to("f64"), -104.0), 89.0)
    whole = intrinsic("rint", product * (1 / _LN2))
    result = _scaled(_polynomial((product - whole * _LN2).to("f32"), _EXP), whole.to("f32") + _ROUNDER)
    result = select(size.eq(1.0) & exponent.eq(exponent) | base.eq(1.0) | exponent.eq(0.0), 1.0, result)
    is_whole = intrinsic("floor", exponent).eq(exponent)
    is_odd = is_whole & (intrinsic("floor", exponent * 0.5) * 2.0).ne(exponent)
    result = select(is_odd, intrinsic("copysign", result, base), result)
    return select((base < 0.0) & (base > -math.inf) & ~is_whole, math.nan, result)


def sin(x: Register) -> Register:
    """The sine."""
    return select(x.eq(0.0), x, _wave("sin", x, quarters_ahead=0))


def cos(x: Register) -> Register:
    """The cosine."""
    return _wave("cos", x, quarters_ahead=1)


def _wave(name: str, x: Register, quarters_ahead: int) -> Register:
    is_huge = abs(x) > _LARGEST_REDUCED_ANGLE
    wide = x.to("f64")
    whole = intrinsic("rint", wide * (2 / math.pi))
    rest = (wide - whole * _HALF_PI_HIGH - whole * _HALF_PI_LOW).to("f32")
    quarter = (whole.to("f32") + 1.5 * 2**23).as_bits("s32") + quarters_ahead
    square = rest * rest
    size = select((quarter & 1).eq(0), rest * _polynomial(square, _SIN), _polynomial(square, _COS))
    result = Variable(select((quarter & 2).eq(0), size, -size))
    with when(any_lane(is_huge)):
        result.value = select(is_huge, intrinsic(name, x), result.value)  # the C library's, lane by lane
    return result.value


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = constant(coefficients[-1], x.kind, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split_twos(x: Register) -> tuple[Register, Register]:
    """`n + _ROUNDER` and a small `r`, such that x = n ln(2) + r."""
    twos = x * (1 / _LN2) + _ROUNDER
    whole = twos - _ROUNDER
    return twos, x + whole * -_LN2_HIGH + whole * (_LN2_HIGH - _LN2)


def _power_of_two(twos: Register) -> Register:
    """2 ** n from `n + _ROUNDER`, for a normal result. -127 gives 0."""
    return (twos.as_bits("s32") << 23).as_bits("f32")


def _scaled(x: Register, twos: Register) -> Register:
    """x * 2 ** n from `n + _ROUNDER`. It may overflow or underflow."""
    whole = twos - _ROUNDER
    if _is_avx512(x):
        return _avx512("scalef", x, whole)
    half = whole * 0.5 + _ROUNDER
    return x * _power_of_two(half) * _power_of_two(twos - half + _ROUNDER)


def _is_avx512(x: Register) -> bool:
    return x.lanes == target().lanes == 16


def _avx512(name: str, x: Register, other: Register) -> Register:
    every_lane, usual_rounding = constant(0xFFFF, "u16"), constant(4, "s32")
    return call(f"llvm.x86.avx512.mask.{name}.ps.512", ("f32", 16), x, other, x, every_lane, usual_rounding)


def _exp2(x: Register) -> Register:
    """2 ** x in seven instructions. Both `reduce` and `scalef` round `x` down, and take inf as it comes."""
    return _avx512("scalef", _polynomial(_avx512("reduce", x, constant(_ROUND_DOWN, "s32")), _EXP2), x)


def _small_expm1(r: Register) -> Register:
    return r * r * _polynomial(r, _EXPM1) + r


def _split_exponent(x: Register) -> tuple[Register, Register]:
    """`n` and `f` such that a normal, positive x is (1 + f) * 2 ** n, with 1 + f within a factor of √2 of 1."""
    whole_kind, fraction_bits = ("s32", 23) if x.kind == "f32" else ("s64", 52)
    bits = x.as_bits(whole_kind)
    twos = (bits - constant(math.sqrt(0.5), x.kind).as_bits(whole_kind)) >> fraction_bits
    return twos.to("s32").to(x.kind), (bits - (twos << fraction_bits)).as_bits(x.kind) - 1.0


def _small_log1p(f: Register, terms: int) -> Register:
    """By the series of 2 atanh(s), arranged so that the exact `f` leads."""
    s = f / (f + 2.0)
    square = s * s
    return f - s * (f - square * _polynomial(square, [2 / (2 * term + 3) for term in range(terms)]))


def _with_ends_of_log(x: Register, usual: Register) -> Register:
    ends = select(x.eq(0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), usual, ends)
