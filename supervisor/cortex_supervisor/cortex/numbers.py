"""JSON numbers with the value that Cortex reads from them.

Its parser, serde_json, scales a 64-bit significand by a power of ten in floating point. That rounds twice, so the
result can differ from Python's in the last bits, and with it the id of a triple.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction

I64_MAX = 2**63 - 1
U64_MAX = 2**64 - 1

_POWERS_OF_TEN = [float(f"1e{power}") for power in range(309)]
_DIGITS_THAT_ALWAYS_FIT = 19


def read_number(literal: bytes) -> int | float:
    """The value of a well-formed JSON number; infinite where Cortex calls it out of range."""
    negative = literal.startswith(b"-")
    unsigned = literal[1:] if negative else literal
    if len(unsigned) <= _DIGITS_THAT_ALWAYS_FIT + 1 and unsigned.isdigit():
        integer = int(unsigned)
        if not negative and integer <= U64_MAX:
            return integer
        if negative and 0 < integer <= I64_MAX + 1:
            return -integer

    mantissa, _, exponent = unsigned.lower().partition(b"e")
    whole, _, fraction = mantissa.partition(b".")
    if len(whole) + len(fraction) <= _DIGITS_THAT_ALWAYS_FIT:
        significand, power = int(whole + fraction), -len(fraction)
    else:
        significand, whole_digits = _append_while_it_fits(0, whole)
        significand, fraction_digits = _append_while_it_fits(significand, fraction)
        power = len(whole) - whole_digits - fraction_digits
    if exponent:
        # Any exponent of ten digits already means zero or out of range.
        size = int(exponent.lstrip(b"+-0")[:10] or b"0")
        power += -size if exponent.startswith(b"-") else size
    magnitude = _scaled(float(significand), power)
    return -magnitude if negative else magnitude


def literal_for(value: float) -> str:
    """A literal that Cortex reads as exactly this. The shortest one, which it lists, often gives a neighbour."""
    if read_number(repr(value).encode()) == value:
        return repr(value)
    sign, exact = "-" * (value < 0), Fraction(abs(value))
    magnitude = math.floor(math.log10(abs(value)))
    for power in range(magnitude - 19, magnitude + 2):
        nearest = round(exact / Fraction(10) ** power)
        step = max(1, int(math.ulp(nearest)))
        for significand in range(nearest - 4 * step, nearest + 5 * step, step):
            if read_number((literal := f"{sign}{abs(significand)}e{power}").encode()) == value:
                return literal
    return repr(value)


def shortest_literal_for(value: float) -> str:
    """As `literal_for`, with no byte to spare. It still reads as a float, and not as an integer."""
    literal = literal_for(value)
    sign, digits, exponent = Decimal(literal).normalize().as_tuple()
    whole = f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    spellings = literal, re.sub(r"e(-?)\+?0*(?=\d)", r"e\1", literal), whole
    return min((each for each in spellings if read_number(each.encode()) == value), key=len, default=literal)


def as_cortex_prints(value: float) -> str:
    """Python goes over to an exponent one place earlier, and gives that two digits."""
    digits, _, exponent = repr(value).partition("e-0")
    return f"{Decimal(repr(value)):f}" if exponent == "5" else f"{digits}e-{exponent}" if exponent else digits


def _append_while_it_fits(significand: int, digits: bytes) -> tuple[int, int]:
    for count, digit in enumerate(digits):
        longer = significand * 10 + digit - ord("0")
        if longer > U64_MAX:
            return significand, count
        significand = longer
    return significand, len(digits)


def _scaled(value: float, power: int) -> float:
    while value and power < -308:
        value /= 1e308
        power += 308
    if not value:
        return 0.0
    if power > 308:
        return math.inf
    return value * _POWERS_OF_TEN[power] if power >= 0 else value / _POWERS_OF_TEN[-power]
