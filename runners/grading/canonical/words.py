"""Text as words that differ only where their meaning does."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from pts.runners.grading.canonical.number_words import CARDINALS, ORDINALS
from pts.runners.grading.canonical.text import tidy, undecorated

_FUNCTION_WORDS = (
    "a an the of to in on at by for with from as and or but if so is are was were be been being am "
    "do does did has have had will would can could should it its this that these those there he "
    "she they we you i his her their what which who whom whose when where why how many much up "
    "than not no following other another any some"
)
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
POLARITY = {
    **dict.fromkeys(("yes", "true", "ja", "oui", "si", "sim", "да", "是", "はい"), True),
    **dict.fromkeys(("no", "false", "nein", "non", "nao", "нет", "否", "不", "いいえ"), False),
}

_ARTICLES = ("a", "an", "the")
_ROMAN = "ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi"
_SPELT_OUT = {
    **{"mt": "mount", "st": "saint", "&": "and"},
    **{word: str(value) for word, value in (CARDINALS | ORDINALS).items()},
    **{word: str(value) for value, word in enumerate(_ROMAN.split(), start=2) if word[1:]},
}
# Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(
    r"\b(?:[A-Za-z]\.){2,}(?![A-Za-z])|いいえ|はい|[\u3040-\u9fff]|&"
    r"|(?:(?<!\w)-(?=\d))?[^\W_\u3040-\u9fff]+"
    r"(?:(?<=\d)(?:[.:]\d+|,\d{3}(?!\d))|'[^\W\d_]+)*[+#]*"
)
_PLURAL = re.compile(r"(?<=\w{2})(?:ies|y|(?<=[sxzho])es|(?<![su])s|es?)$")
_BRITISH = [
    (re.compile(pattern), american)
    for pattern, american in {
        r"sulph": "sulf",
        r"(?<=\w{3})our(?=s?$)": "or",
        r"(?<=\w{3})is(?=e|ation|ing)": "iz",
        r"(?<=[tb])re(?=s?$)": "er",
        r"(?<=[hc])ae|^oe": "e",
        r"^grey": "gray",
        r"^aluminium": "aluminum",
    }.items()
]
_MONTHS = "January February March April May June July August September October November December"
_MONTH_NAMES = dict(enumerate(_MONTHS.split(), start=1))
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]}|t?\\.?)" for name in _MONTH_NAMES.values())
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_DATES = (
    rf"\b(?P<month>{_MONTH}) (?:the )?{_DAY}(?:,? (?P<year>\d{{4}})\b)?",
    rf"\b{_DAY}\.? (?:of )?(?P<month>{_MONTH})(?!\w)(?:,? (?P<year>\d{{4}})\b)?",
    r"\b(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)\b",
    r"\b(?P<day>\d{1,2})\.(?P<month>\d{1,2})\.(?P<year>\d{4})\b",
    r"\b(?P<month>\d{1,2})/(?P<day>\d{1,2})/(?P<year>\d{4})\b",
)


class Word(NamedTuple):
    text: str
    start: int
    end: int


def plain(text: str) -> str:
    """Undecorate tidy text, and spell each date as `4 July 1776` and each time as `3:00 pm`."""
    text = re.sub(
        rf"(?<=[a-z]) the (?=(?:{'|'.join(map(str.title, ORDINALS))})\b)", " ", undecorated(text)
    )
    for pattern in _DATES if re.search(r"\d", text) else ():
        text = re.sub(pattern, _date, text)
    return re.sub(
        r"(?i)(?<![\d:.])0?(\d{1,2})(:\d\d)? ?([ap])\.? ?m\b(?:\.(?= [a-z]))?",
        lambda time: f"{time[1]}{time[2] or ':00'} {time[3].lower()}m",
        text,
    )


def words_in(text: str) -> list[Word]:
    """Return the words of plain text in lower case, without accents. C++ keeps its signs."""
    return [Word(_folded(match[0]), *match.span()) for match in _WORD.finditer(text)]


def words(text: str) -> list[str]:
    """Return the words of any text, less an opening article. Signs alone count as words."""
    text = plain(tidy(text))
    found = [word.text for word in words_in(text)] or list(signs_of(text))
    return found[1:] if len(found) > 1 and found[0] in _ARTICLES else found


def signs_of(text: str) -> str:
    return re.sub(r"""[\s"'\\]|(?<=\S)\.$""", "", text)


@lru_cache(maxsize=1 << 14)
def stem(word: str) -> str:
    """Drop a plural's ending, and spell British words as American ones."""
    for british, american in _BRITISH if word[3:] else ():
        word = british.sub(american, word)
    return _PLURAL.sub("", word) if word[3:] else word


def topic_of(text: str) -> list[str]:
    """Return the consonants of the words that carry meaning, in which "sank" and "sinks" agree."""
    return [_consonants(word) for word in words(text) if word not in FUNCTION_WORDS]


@lru_cache(maxsize=1 << 14)
def _consonants(word: str) -> str:
    root = stem(re.sub(r"(?<=\w{3})(?:(?<!e)ed|ing)$", "", word))
    return re.sub(r"(?<=.)[aeiou]", "", root)[:4]


@lru_cache(maxsize=1 << 14)
def _folded(word: str) -> str:
    word = re.sub(r"'s$|'|(?<=[a-z])\.|(?<=\d)(?:,|(?:st|nd|rd|th)$)", "", word.casefold())
    if not word.isascii():
        bare = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", word))
        word = unicodedata.normalize("NFC", bare)
    return _SPELT_OUT.get(word, word)


def _date(match: re.Match[str]) -> str:
    """A date in digits alone has its month first, unless that cannot be."""
    day, month = int(match["day"]), match["month"]
    if month.isdecimal():
        number = int(month)
        day, number = (number, day) if number not in _MONTH_NAMES else (day, number)
        month = _MONTH_NAMES.get(number, month)
    name = next((name for name in _MONTH_NAMES.values() if name[:3] == month[:3]), month)
    return f"{day} {name} {match['year'] or ''}".strip()
