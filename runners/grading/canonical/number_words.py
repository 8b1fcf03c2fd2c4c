"""Spells in English digits the numbers that a text gives in words or in another locale's style."""

import re
import unicodedata
from fractions import Fraction

from pts.runners.grading.canonical.numbers import SCALES, measure_of

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
CARDINALS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), start=2)
}
ORDINALS = {word: n for n, word in enumerate(_ORDINALS.split(), start=1)}

_PARTS = {"half": 2, "quarter": 4} | {word: n for word, n in ORDINALS.items() if n > 2}
_SMALL_WORD = rf"(?:{'|'.join(CARDINALS)})\b"
_LARGE_WORD = rf"(?:hundred|{'|'.join(SCALES)})\b"
_IN_WORDS = re.compile(
    rf"""\b(?P<whole>(?:{_SMALL_WORD}|a(?=[ ](?:{_LARGE_WORD}|half|quarter|third)))
        (?:(?:[ -]|(?<=[dn]),?[ ](?:and[ ])?){_SMALL_WORD}|[ ]{_LARGE_WORD})*)
    (?:(?P<half>[ ]and[ ]a[ ]half)|[ -](?P<part>{"|".join(_PARTS)})s?\b)?""",
    re.VERBOSE | re.IGNORECASE,
)
_PRONOUN = re.compile(
    r"(?i)(?:\b(?:the|this|that|each|which|no|any|right|correct) one\b"
    r"|\bone (?:of|another|can|could|might|way)\b)"
)
_IN_CHINESE = re.compile(
    r"(?<![第唯])(?!一[共起样般定些])[零一二两三四五六七八九十][零一二两三四五六七八九十百千万]*"
)
_IDIOMS = (
    (r"(?i)\b(?:negative|(?:(?<=is )|(?<=as )|(?<=be )|^)minus) (?=\d)", "-"),
    (r"(\d[\d.]*)(?:°[CF]?| degrees?(?: \w+)?)? below zero", r"-\1"),
    (r"(?:the )?square root of (\d+)", r"\\sqrt{\1}"),
    (
        r"(?i)\b(?:no(?= \w+ (?:left|remain))|no(?:ne|thing)(?= (?:are |is )?(?:left|remain)|\.))",
        "0",
    ),
    (r"(?<=\d) per ?cent\b", "%"),
    (r"(?:\b12(?::00)? |(?<=at )|(?<=is )|^)[nN]oon\b(?=\W*$)", "12:00 pm"),
    (r"(?:\b12(?::00)? |(?<=at )|(?<=is )|^)[mM]idnight\b(?=\W*$)", "12:00 am"),
    (r"(?<=\d) : (?=\d)", ":"),
    (r"\b(AD|A\.D\.) (\d+)", r"\2 AD"),
    (r"(?<=\d) ?B\.C\.(?:E\.)?", " BC"),
)
_GROUPS_BY_DOTS = re.compile(
    r"(?i)\b(?:ist|sind|und|wie|viele?|antwort|es|cuánt[oa]s?|quant[oaie]s?|respuesta|são|sono|è)\b"
)
_ASKS_FOR_A_PLACE_IN_ORDER = re.compile(
    r"(?i)\b(?:which|what) (?:day|week|month|position|place|term|floor|row|century)"
)


def respelt(text: str, query: str, *, is_list: bool) -> str:
    """Respell the numbers of a reply. Where a list is expected, `3,5` and `4 800` are each two."""
    text = _in_english_style(text, is_list, bool(_GROUPS_BY_DOTS.search(f"{query} {text}")))
    # Number words are mostly steps or pronouns, so they count in a clause without digits.
    clauses = re.split(r"([,;:] | because | since | \()", text)
    text = "".join(c if re.search(r"\d", c) else in_digits(c) for c in clauses)
    for pattern, replacement in _IDIOMS:
        text = re.sub(pattern, replacement, text)
    if _ASKS_FOR_A_PLACE_IN_ORDER.search(query):
        text = re.sub(rf"\b(?:{'|'.join(ORDINALS)})\b", lambda w: str(ORDINALS[w[0]]), text)
    if is_list and "ratio" in query:
        text = re.sub(r"(?<=\d) to (?=\d)", ":", text)
    return in_one_unit(text)


def in_digits(text: str) -> str:
    """Spell English and Chinese number words as digits, but for a "one" that is a pronoun."""
    pronouns = [match.span() for match in _PRONOUN.finditer(text)]

    def digits(match: re.Match[str]) -> str:
        if match[0].lower() == "one" and any(a <= match.start() < b for a, b in pronouns):
            return match[0]
        sizes = CARDINALS | SCALES | {"hundred": 100, "a": 1, "and": 0}
        total = group = 0
        for size in (sizes[word] for word in re.findall(r"[a-z]+", match["whole"].lower())):
            if size > 100:
                total, group = total + (group or 1) * size, 0
            else:
                group = (group or 1) * size if size == 100 else group + size
        part = f"/{_PARTS[match['part'].lower()]}" if match["part"] else ""
        return f"{total + group}{'.5' if match['half'] else part}"

    return _IN_CHINESE.sub(_from_chinese, _IN_WORDS.sub(digits, text))


def in_one_unit(text: str) -> str:
    """Respell `1 hour and 30 minutes` as `90 minutes`, and dollars and cents as dollars."""

    def total(match: re.Match[str]) -> str:
        large, small = measure_of(match[2]), measure_of(match[4])
        if not (large and small and large.kind == small.kind):
            return match[0]
        if large.size <= small.size * int(match[3]):
            return match[0]
        if large.kind == "money":
            return f"${match[1]}.{int(match[3]):02}"
        return f"{large.convert(Fraction(match[1]), to=small) + int(match[3])} {match[4]}"

    return re.sub(r"(?<![\d.])(\d{1,9}) ?([a-z]+)(?:,| and)? (\d{1,9}) ?([a-z]+)", total, text)


def _from_chinese(match: re.Match[str]) -> str:
    total = digit = 0
    for size in (int(unicodedata.numeric(sign, 2)) for sign in match[0]):  # 两 has no value there
        if size < 10:
            digit = 10 * digit + size
        elif size == 10_000:
            total, digit = (total + digit) * size, 0
        else:
            total, digit = total + (digit or 1) * size, 0
    return str(total + digit)


def _in_english_style(text: str, is_list: bool, groups_by_dots: bool) -> str:
    """Respell `4 800`, `3,5` and `1.250,50`."""
    dotted = r"(?<![\d.,])[1-9]\d{0,2}(?:\.\d{3})+" + (r"(?!\d)" if groups_by_dots else r"(?=,\d)")
    text = re.sub(dotted, lambda number: number[0].replace(".", ""), text)
    if is_list:
        return text
    spaced = r"(?<![\d.,/^])\d{1,3}(?: \d{3})+(?![\d/])"
    text = re.sub(spaced, lambda number: number[0].replace(" ", ""), text)
    decimal = r"(?<![\d.,(\[{])(?<![(\[{]-)(\d+),(\d{1,2}|\d{4,})(?![,.]?\d|[)\]])"
    return re.sub(decimal, r"\1.\2", text)
