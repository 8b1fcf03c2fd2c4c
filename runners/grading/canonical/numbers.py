"""Plain numbers, with their units, and times of day."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
FUNCTIONS = "sqrt|sin|cos|tan|cot|sec(?=\\()|log|ln|exp|pi"


class Unit(NamedTuple):
    kind: str
    size: Fraction
    zero: Fraction = Fraction(0)

    def convert(self, value: Fraction, *, to: "Unit") -> Fraction:
        return (value * self.size + self.zero - to.zero) / to.size


_MEASURES = {
    "length": "mm millimeter 1/1000, cm centimeter 1/100, m meter 1, km kilometer 1000, "
    "inch inches 0.0254, ft foot feet 0.3048, yd yard 0.9144, mi mile 1609.344",
    "mass": "mg milligram 1/1000, g gram 1, kg kilogram 1000, oz ounce 28.349523125, lb 453.59237",
    "time": "ms millisecond 1/1000, s sec second 1, min minute 60, h hr hour 3600, day 86400, "
    "week 604800",
    "calendar": "month 1, year 12",
    "volume": "ml milliliter 1/1000, l liter 1",
    "speed": "m/s 1, km/h km/hr kph kmph 5/18, mph 0.44704",
    "money": "cent ¢ 1/100, dollar usd 1",
    "era": "bc bce -1, ad ce 1",
}
_CELSIUS = Unit("temperature", Fraction(1))
_FAHRENHEIT = Unit("temperature", Fraction(5, 9), zero=Fraction(-160, 9))
_UNITS = {
    name: Unit(measure, Fraction(entry.split()[-1]))
    for measure, entries in _MEASURES.items()
    for entry in entries.split(", ")
    for name in entry.split()[:-1]
} | {
    **dict.fromkeys(("°c", "celsius"), _CELSIUS),
    **dict.fromkeys(("°f", "fahrenheit"), _FAHRENHEIT),
    "kelvin": Unit("temperature", Fraction(1), zero=Fraction("-273.15")),
}
_SI_NAMES = {"A": "ampere", "V": "volt", "W": "watt", "J": "joule", "N": "newton", "Pa": "pascal"}
_SI_NAMES |= {"Hz": "hertz", "Ω": "ohm", "mol": "mole", "eV": "electronvolt", "cal": "calorie"}
_SI_PREFIXES = {"n": "nano -9", "μ": "micro -6", "m": "milli -3", "": " 0", "k": "kilo 3"}
_SI_PREFIXES |= {"M": "mega 6", "G": "giga 9"}
# Their symbols differ by letter case alone, as mW and MW do.
_SI_UNITS = {
    spelling: Unit(name, Fraction(10) ** int(power))
    for symbol, name in _SI_NAMES.items()
    for short, (long, power) in ((k, v.split(" ")) for k, v in _SI_PREFIXES.items())
    for spelling in (short + symbol, long + name, f"{long}{name}s")
}
_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3})(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_QUANTITY = re.compile(
    rf"""(?P<sign>[-+]?)[ ]?(?P<money>[A-Z]{{0,2}}\$|[€£¥₹]|Rs\.?|USD|EUR|INR)?[ ]?(?P<late_sign>-?)
    (?:(?P<whole>\d+)[ ]?(?=\\frac)|(?P<mixed>\d+)[ ](?=\d+/\d))?
    (?:\\frac[ ]?(?:\{{(?P<top>-?\d+)\}}|(?P<top1>\d))(?:\{{(?P<bottom>\d+)\}}|(?P<bottom1>\d))
      | (?P<digits>{_DIGITS})
        (?:(?:[eE]|[ ]*(?:[x*]|\\times|\\cdot)[ ]*10\^[{{(]?)(?P<exponent>[-+]?\d{{1,3}})[}})]?)?
        (?:[ ]?/[ ]?(?P<below>{_DIGITS}))?)
    (?:[ ](?P<scale>{"|".join(SCALES)})s?\b)?
    (?P<percent>[ ]?%|[ ]per[ ]?cent\b)?
    (?P<unit>.*)""",
    re.VERBOSE,
)
_UNIT_WORDS = re.compile(
    r"[ ]?[°$€£¥¢][CF]?|st|nd|rd|th|[ ]?[^\x00-\u2fff]+"
    r"|(?:[ /(]{1,2}(?![xyzineabt]\b)[^\W\d_]+(?:[-'][^\W\d_]+)*(?:\^\{?-?\d\}?)?[.)]{0,2}){1,6}"
)
_NO_UNIT = re.compile(rf"\b(?:{FUNCTIONS}|squared|cubed|factorial|or|[ap]\.?m)\b", re.IGNORECASE)
_CLOCK = re.compile(r"(?i)(\d{1,2})(?::([0-5]\d))?[ ]?(?:([ap])\.?[ ]?m\.?|(o'clock))?")
_LONGEST = 1000


class Quantity(NamedTuple):
    value: Fraction
    is_percent: bool = False
    unit: str = ""
    """What follows the number, such as `apples` or `km`."""

    @property
    def measure(self) -> Unit | None:
        return measure_of(self.unit)


@lru_cache(maxsize=1024)
def quantity(text: str) -> Quantity | None:
    """Read undecorated text that is one number, perhaps with a currency and a unit."""
    match = _QUANTITY.fullmatch(text.strip()) if len(text) <= _LONGEST else None
    if match is None:
        return None
    unit = match["unit"].removesuffix(".")
    spaced = f" {unit}" if measure_of(unit.partition("^")[0]) and unit[:1] != " " else unit
    if unit and (not _UNIT_WORDS.fullmatch(spaced) or _NO_UNIT.search(unit)):
        return None
    top = match["top"] or match["top1"] or f"{match['digits']}e{match['exponent'] or 0}"
    bottom = Fraction(
        (match["bottom"] or match["bottom1"] or match["below"] or "1").replace(",", "")
    )
    if not bottom:
        return None
    value = Fraction(top.replace(",", "")) / bottom + int(match["whole"] or match["mixed"] or 0)
    value *= SCALES.get(match["scale"], 1) * (
        -1 if "-" in match["sign"] + match["late_sign"] else 1
    )
    unit = "dollar" if "$" in (match["money"] or "") else unit.strip(" ()")
    return Quantity(value, bool(match["percent"]), unit)


def measure_of(unit: str) -> Unit | None:
    if unit.strip() in _SI_UNITS:
        return _SI_UNITS[unit.strip()]
    name = re.sub(r"^degrees? ", "", unit.strip().lower().replace("tre", "ter"))
    return _UNITS.get(name) or (_UNITS.get(name.removesuffix("s")) if len(name) > 2 else None)


def clock_times(text: str) -> set[int]:
    """Return the minutes after midnight that a time may mean. `3:00` may mean two."""
    match = _CLOCK.fullmatch(text.strip())
    if match is None or not any(match.groups()[1:]):
        return set()
    hour, minutes = int(match[1]), int(match[2] or 0)
    halves = [match[3].lower() == "p"] if match[3] else [False, True]
    hours = [hour % 12 + 12 * half for half in halves] if 0 < hour <= 12 else [hour]
    return {60 * hour + minutes for hour in hours}
