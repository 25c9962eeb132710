"""exp and log for Numba-compiled loops, accurate to two units in the last place.

A call to the C library keeps a loop scalar. These functions have neither calls nor branches, so a
loop over them is vectorised. Each reduces its argument to a short range by taking out a power of
two, and evaluates a Taylor series there. The losses and the kernel functions of kernel machines use
them.
"""

import math

import numpy as np

from thalweg._runtime._compile import inline

# log 2 in two parts. The head has 32 bits, so its product with an exponent is exact.
_LOG_2_HEAD = 0.6931471803691238
_LOG_2_TAIL = 1.9082149292705877e-10
# Floats of this size are spaced by 1. So x + _ROUNDER is rounded to an integer, and its bit pattern
# is _ROUNDER's plus round(x).
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS, _ROOT_HALF_BITS = np.array([_ROUNDER, math.sqrt(0.5)]).view(np.int64).tolist()
_FRACTION_BITS = 52  # A float64 stores its exponent above this many bits of fraction.
_BIAS = 1023  # A float64 stores its exponent plus this.
_LEAST_NORMAL = 2.0**-1022
_UNDERFLOW = -746.0  # exp(x) rounds to 0 for any x up to this.
_OVERFLOW = 710.0  # exp(x) overflows for any x from this on.
_NEGLIGIBLE = -40.0  # exp(x) - 1 rounds to -1 for any x up to this.
# Taylor coefficients, the highest power first. On the reduced ranges, further terms are below
# float64's rounding error.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_EXPM1_SERIES = _EXP_SERIES[:-1]  # That of (eˣ - 1)/x.
_ODD_TERMS = _EXP_SERIES[:-2:2]  # x¹³ down to x³.
_EVEN_TERMS = _EXP_SERIES[1:-2:2]  # x¹² down to x².
# The polynomial P in 2·artanh s = 2s + s³·P(s²).
_ARTANH_SERIES = tuple(2 / power for power in range(21, 1, -2))


# `inline` lets compiled loops inline a function. It may fuse a·b + c, but reorders no sum.
@inline
def exp(x: float) -> float:
    """eˣ for any x, as 2ᵏ·exp(x - k·log 2) with k the integer nearest to x / log 2."""
    # These compile to selections, not branches, and let a NaN through.
    capped = _OVERFLOW if x > _OVERFLOW else x
    power, rest = _reduce_range(_UNDERFLOW if x < _UNDERFLOW else capped)
    half = power >> 1  # 2ᵏ itself may be out of range, so it is applied as two factors.
    return _polynomial(_EXP_SERIES, rest) * _two_to(half) * _two_to(power - half)


@inline
def exp_in_range(x: float) -> float:
    """eˣ for x from -708 to 709. Faster than `exp`, as it sums odd and even terms side by side."""
    power, rest = _reduce_range(x)
    square = rest * rest
    tail = rest * _polynomial(_ODD_TERMS, square) + _polynomial(_EVEN_TERMS, square)
    return (1 + (rest + square * tail)) * _two_to(power)


@inline
def expm1(x: float) -> float:
    """eˣ - 1 for x up to 709, accurate for small x too. It is 2ᵏ·(exp(rest) - 1) + (2ᵏ - 1)."""
    power, rest = _reduce_range(_NEGLIGIBLE if x < _NEGLIGIBLE else x)
    scale = _two_to(power)
    return scale * (rest * _polynomial(_EXPM1_SERIES, rest)) + (scale - 1)


@inline
def log(x: float) -> float:
    """log x = k·log 2 + log m, where x = 2ᵏ·m and √½ ≤ m < √2.

    log m = 2·artanh s, with s = (m - 1) / (m + 1). x must be positive, finite and normal.
    """
    power = (_bits(x) - _ROOT_HALF_BITS) >> _FRACTION_BITS
    excess = _float(_bits(x) - (power << _FRACTION_BITS)) - 1  # m - 1.
    k = _float(power + _ROUNDER_BITS) - _ROUNDER  # `power` as a float.
    s = excess / (2 + excess)
    # Since 2s = excess - s·excess, log m = excess + rest, where rest is a small correction.
    rest = s * (s * s * _polynomial(_ARTANH_SERIES, s * s) - excess)
    return k * _LOG_2_HEAD + (excess + (rest + k * _LOG_2_TAIL))


@inline
def log1p(x: float) -> float:
    """log(1 + x), accurate for small x too.

    With t the rounded sum 1 + x and e = x - (t - 1) its rounding error, log(t + e) ≈ log t + e / t.
    """
    total = 1 + x
    return log(total) + (x - (total - 1)) / total


@inline
def xlogx(x: float) -> float:
    """x·log x, which is 0 at 0."""
    return x * log(max(x, _LEAST_NORMAL))


@inline
def _reduce_range(x: float) -> tuple[int, float]:
    """The integer k nearest to x / log 2, and the remainder x - k·log 2."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    return _bits(rounded) - _ROUNDER_BITS, x - k * _LOG_2_HEAD - k * _LOG_2_TAIL


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule, with the coefficient of the highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@inline
def _two_to(power: int) -> float:
    """2 to a power from -1022 to 1023, built from its bits."""
    return _float((power + _BIAS) << _FRACTION_BITS)


@inline
def _bits(x: float) -> int:
    """A float's bit pattern, as an integer."""
    return np.float64(x).view(np.int64)  # type: ignore[return-value]


@inline
def _float(bits: int) -> float:
    """The float with this bit pattern."""
    return np.int64(bits).view(np.float64)
