"""The places where a reply says that it is giving its answer: boxes, and markers such as `####`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pts.runners.grading.canonical.text import bracketed
from pts.runners.grading.finding.stance import DOUBTED, is_denied
from pts.runners.prose import first_sentence

_BOX = re.compile(
    r"\\(?:boxed|fbox|framebox)(?:\s*(\{)|[ ](-?[\w.]*\w))|<\|begin_of_box\|>(.*?)<\|"
)
_ANSWER = r"""(?:answers?(?:[ ](?:choice|option|letter)s?)?
    |final[ ](?:result|choice|selection|verdict)
    |(?:correct|right|best)[ ](?:option|choice|one|letter|statement|response)s?)"""
_ELSEWHERE = r"""antwort|réponse|respuesta|resposta|risposta|antwoord|ответ|jawaban(?:nya)?|jibu
    |cevap|odpowiedź|đáp[ ]án|उत्तर|উত্তর|الإجابة|الجواب"""
_MARKER = re.compile(
    rf"""(?<!\#)\#{{4}}(?!\#)[ \t]*(?![ \t]|\d+[.):][ \t]+\S)  # no heading
        (?=[-$€£¥\\(⟦]*\d|\S+[ \t]*$)
    | (?<!this[ ])(?<!that[ ])\b{_ANSWER}\b(?:[ ](?:to|for|here|then)\b[\w ]{{0,40}}?)?
        (?:,[ ]\w+,)?[*_ ]{{0,4}}(?:\w+ly[ ])?
        (?:is|are|remains|becomes|(?:would|should|must|will|has[ ]to|(?:seems|appears)[ ]to)[ ]be)\b
        (?![ ](?:correct|right|wrong|reasonable|consistent|based|verified|simple|straightforward)\b)
        (?:,?[ ](?:as[ ]follows|therefore|thus|then)(?=[:,]))?
    | \b(?:chang|revis|correct|updat|switch)\w*[ ]my[ ]answer[ ]to\b
    # With a colon it must open its clause, unlike "to check the answer:".
    | (?P<heading>(?:^|(?<=[.!?,;{{][ ])|(?<=[{{>。])|\b(?=final[ ]))[^\w\n]{{0,8}}
        (?:(?:the|my|our|so|final|correct|corrected|revised|short|exact)[ _]){{0,3}}
        (?:{_ANSWER}|ans|(?<=my[ ])(?:choice|pick)|(?<=")(?:choice|option|result)(?="))
        (?:[ ]\([\w/ ]{{1,30}}\))?[*_"'}} ]{{0,4}}(?:[:=]|[-—–](?=[ ])|$)
      | ^A:(?=[ ]*[-$€£¥]*\.?\d)(?![^\n]*\nB:)
      | <(?:final_)?answer> | (?-i:Finish)\[)
    | \b(?:{_ELSEWHERE})(?:[ ](?:final|finale|correcta?|correcte))?[* ]{{0,3}}
        (?::|[—–-][ ]|(?:ist|lautet|est|es|é|è|is|adalah|ni|là|है)\b)
    | (?:答案|答え|正解|答|정답|답|คำตอบ)[* ]{{0,3}}(?:应该|應該)?(?::|是|为|為|选|は|은|คือ)|故选
    | (?P<after>\b(?:is|be|as)[ ](?:the|my|our)[ ](?:(?:final|correct|right|best)[ ])?answer\b
        (?![ ]?:))""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_LEAD_IN = re.compile(r"\}?(?:[\s:*_,]|(?<=\n)#+ )*")
_SUPPOSED = re.compile(
    r"(?i)\b(?:if|unless|otherwise|without|suppos\w+|assuming|whether|in that case|had)\b"
)
_ELSEWHERE_OR_ELSE = re.compile(r"(?:In(?:side)?|On|At|Under) (?:an?|another) [^,]+,")
_NOT_THE_MODELS = re.compile(
    r"(?i)\b(?:wrong|incorrect|intuitive|naive|common|obvious|initial|previous|earlier|first"
    r"|original|your|his|her|their|another|(?:check|verify|sure|ensure) (?:that )?(?:the|our|my)"
    r"|student's) (?:final )?$"
)
_NEW_CLAUSE = re.compile(r"(?i), (?:so|and|but|making) |\b(?:so|therefore|thus|hence),? ")
_NO_SUBJECT = re.compile(r"(?i)(?:\b(?:this|that|it|here|which|what|not|cannot|can't)|^)\W*$")
_EARLIER_SENTENCES = re.compile(r"(?s).*(?:[.!?]\s|\n|。)")
_MOST = 20
_LONGEST = 1000


class Statement(NamedTuple):
    start: int
    end: int
    text: str
    """A box's contents, or the sentence after a marker."""
    is_boxed: bool = False
    passage: str = ""
    """The paragraph after a marker; under a marker on a line of its own, all that follows."""
    is_heading: bool = False
    """A marker such as `Answer:`, which may head a worked answer."""
    is_supposed: bool = False
    """As in "if she were paid double, the answer would be"."""


def statements(text: str) -> list[Statement]:
    """Return those of tidy text, in order. A box that never closes is an empty one."""
    boxes = list(_boxes(text))
    markers = [_marked(marker, text) for marker in list(_MARKER.finditer(text))[-_MOST:]]
    unboxed = [
        marked
        for marked in filter(None, markers)
        if not any(marked.start <= box.start < marked.end for box in boxes)
    ]
    return sorted([*boxes, *unboxed])


def _boxes(text: str) -> Iterator[Statement]:
    found = list(_BOX.finditer(text))[-_MOST:]
    # Only braces count, since an answer may hold a bracket that it does not close.
    braces = re.sub(r"\\[{}]|[()\[\]]", lambda other: " " * len(other[0]), text) if found else ""
    ends = dict(bracketed(braces))
    for box in found:
        is_closed = box.start(1) in ends
        end = ends.get(box.start(1), len(text)) if box[1] else box.end()
        contents = (text[box.end() : end - 1] if is_closed else box[2] or box[3] or "").strip()
        lead = _lead(text, box.start())
        if (contents or not is_closed) and not is_denied(lead, len(lead)):
            yield Statement(box.start(), end, contents, True, is_supposed=_is_supposed(lead))


def _marked(marker: re.Match[str], text: str) -> Statement | None:
    lead = _lead(text, marker.start())
    if _NOT_THE_MODELS.search(lead) or is_denied(lead, len(lead)):
        return None
    gap = _LEAD_IN.match(text, marker.end())
    start = gap.end() if gap else marker.end()
    is_below = "\n" in text[marker.end() : start]
    rest = re.split(r"</(?:final_)?answer>", text[start : start + _LONGEST], maxsplit=1)[0]
    # Only at the start of a line does "1." or "B." open an item, and not end a sentence.
    padding = "" if is_below else "is: "
    sentence = first_sentence(padding + rest).removeprefix(padding).partition("\n")[0]
    is_conditional = "would" in lead[-6:] + marker[0] and (
        _SUPPOSED.search(sentence) or " only " in f" {sentence}" or _ELSEWHERE_OR_ELSE.match(lead)
    )
    is_supposed = _is_supposed(lead) or bool(is_conditional)
    if marker["after"]:  # as in "B is the correct answer"
        subject = re.sub(r" (?:must|would|should|will)$", "", _NEW_CLAUSE.split(lead)[-1].strip())
        span = marker.start() - len(lead), marker.end()
        said = Statement(*span, subject, passage=subject, is_supposed=is_supposed)
        return None if _NO_SUBJECT.search(subject) else said
    if not sentence.strip() or sentence.rstrip().endswith("?"):
        return None
    return Statement(
        start=marker.start(),
        end=start + len(sentence),
        text=sentence.strip(),
        passage=text[start:] if is_below and "<" not in marker[0] else rest.partition("\n\n")[0],
        is_heading=bool(marker["heading"]),
        is_supposed=is_supposed,
    )


def _lead(text: str, start: int) -> str:
    """Return the part of its sentence that comes before a place."""
    before = text[max(0, start - 300) : start]
    earlier = _EARLIER_SENTENCES.match(before)
    return before[earlier.end() :] if earlier else before


def _is_supposed(lead: str) -> bool:
    clause = re.split(r"(?i)\b(?:so|therefore|thus|hence)\b", lead)[-1]
    return bool(_SUPPOSED.search(clause) or DOUBTED.search(clause))
