"""Sizes, rates and times as people type and read them."""

import math
import re
from fractions import Fraction
from numbers import Real

from offloadlab.base.errors import InputError

# A comma only parts thousands: "1,5M" is refused, where a guess could be ten times off.
_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*(?:\.\d*)?(?:[eE][+-]?\d{1,2})?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmg])i?)?(b|bytes?|bits?)?", re.IGNORECASE)
_RATE = re.compile(rf"{_NUMBER}\s*([kmg])?(?:hz|fps)?", re.IGNORECASE)
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3}


def as_bytes(given: object, name: str) -> int:
    """Memories come in powers of two, so K, KB and KiB all mean 1,024 bytes."""
    text, size = str(given).strip(), _positive(given)
    if re.fullmatch(r"0[xX][0-9a-fA-F]+", text):
        size = Fraction(int(text, 16))
    elif isinstance(given, str) and (found := _SIZE.fullmatch(text)):
        number, prefix, unit = (part or "" for part in found.groups())
        if unit == "b" and prefix.isupper():
            raise InputError(
                f"{name} is {given!r}, which could be bits or bytes. Write {number} {prefix}B or "
                f"{number} {prefix}bit."
            )
        size = _exact(number) * 1024 ** _POWERS[prefix.lower()] / (8 if "bit" in unit.lower() else 1)
        if not prefix and size.denominator != 1:
            size = None
    if size is None or size < 1:
        raise InputError(f"{name} is a size such as 512KiB, 2MB or a number of bytes, not {given!r}.")
    return int(size)


def as_rate(given: object, name: str, example: str) -> float:
    """In hertz."""
    rate = _positive(given)
    if isinstance(given, str) and (found := _RATE.fullmatch(given.strip())):
        rate = _exact(found[1]) * 1000 ** _POWERS[(found[2] or "").lower()]
    if not rate:
        raise InputError(f"{name} is a number above 0, such as {example}, not {given!r}.")
    return float(rate)


def _positive(given: object) -> Fraction | None:
    is_number = isinstance(given, Real) and not isinstance(given, bool)
    return Fraction(float(given)) if is_number and 0 < float(given) < math.inf else None  # type: ignore[arg-type]


def _exact(number: str) -> Fraction:
    return Fraction(number.replace(",", "").replace("_", ""))


def in_bytes(size: int) -> str:
    """Such as "524,288 bytes (512 KiB)"."""
    if size < 1024:
        return f"{size:,} byte{'s' * (size != 1)}"
    amount, unit = (size / 1024, "KiB") if size < 1024**2 else (size / 1024**2, "MiB")
    return f"{size:,} bytes ({amount:.4g} {unit})"


def in_hertz(rate: float) -> str:
    return f"{rate / 1e9:.6g} GHz" if rate >= 999.9999e6 else f"{rate / 1e6:.6g} MHz"


def in_milliseconds(time: float) -> str:
    return f"{in_digits(time)} ms"


def in_digits(number: float) -> str:
    """Four that count, or more where the whole part has them."""
    return f"{number:,.0f}" if number >= 1000 else f"{number:.4g}"
