"""Validation of scalar arguments. Each function takes the argument's name, for its error message."""

import re
from math import inf, isfinite
from numbers import Integral, Real

_BYTE_COUNT = re.compile(
    r"\s*(?P<number>\d+\.?\d*(?:e\+?\d\d?)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?\s*"
)
_EXPONENT_BY_PREFIX = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}
# A smaller size is almost certainly a number whose unit was omitted.
_MIN_BYTE_COUNT = 1e6
# The limit of `starts=`: 50 times the largest value that the manual suggests. Every start has its own initial
# parameters, so a mistyped value would exhaust the memory before the first step.
MAX_STARTS = 10_000


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int from `minimum` to `maximum`, inclusive. Booleans and floats are rejected."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number, at least {minimum}; got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}; got {int(value):,}.")
    return int(value)


def validate_fraction(name: str, value: object, minimum: float = 0.0) -> float:
    """Return `value` as a float in the interval [minimum, 1)."""
    if isinstance(value, bool) or not isinstance(value, Real) or not minimum <= float(value) < 1:
        raise ValueError(f"{name} must be a number from {minimum:g} to below 1; got {value!r}.")
    return float(value)


def validate_real(name: str, value: object, minimum: float = -inf) -> float:
    """Return `value` as a finite float. `minimum` is -inf, 0, or a tiny number that stands for "positive"."""
    if (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and isfinite(value)
        and float(value) >= minimum
    ):
        return float(value)
    requirement = {-inf: "", 0: ", not negative"}.get(minimum, ", above zero")
    raise ValueError(f"{name} must be a finite number{requirement}; got {value!r}.")


def validate_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def parse_byte_count(name: str, value: object) -> int:
    """Return the size that `value` states, as a number of bytes or as text such as "500MB" or "2 GiB"."""
    match = _BYTE_COUNT.fullmatch(str(value).lower())
    if match:
        base = 1024 if match["binary"] else 1000
        byte_count = float(match["number"]) * base ** _EXPONENT_BY_PREFIX[match["prefix"]]
        if byte_count >= _MIN_BYTE_COUNT:
            return int(byte_count)
    raise ValueError(f'{name} must be a size of at least 1 MB: bytes, or text such as "2GB"; got {value!r}.')
