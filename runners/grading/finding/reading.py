"""The order in which a reply is read, whatever kind of answer it gives.

The last statement counts, unless the reply then takes it back. With no statement, the answer is
what its sentences conclude. A reply that hedges, gives up or breaks off first has none.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pts.runners.grading.canonical.text import CLOSE, OPEN, tidy
from pts.runners.grading.finding.stance import CONCLUDES, MAYBE
from pts.runners.grading.finding.statements import Statement, statements
from pts.runners.prose import split_sentences
from pts.runners.thinking import reply_of

UNCLEAR = ""
"""What a reader returns for a hedge: it ends the search, where None lets it go on."""

_NEXT_QUESTION = re.compile(
    r"\n[ \t#*]*(?:Q|Question|Problem|Exercise|User|Human|Frage|Pregunta|问题|問題|问|Вопрос|Задача)"
    r"(?: ?\d+)?[ *]*:"
)
# A question of the dataset's kind, unlike one that a model asks itself or its reader.
_ASKS_ANEW = re.compile(
    r"(?im)\n\n(?![^\n]*\b(?:I|we|you|me|that|this|wait|but|so|why|really|right|correct)\b)"
    r"(?:\S+ ){3}[^\n]{0,600}\?$"
)
_TAKES_BACK = re.compile(
    r"""(?ix)\b(?:(?:that|this|it)(?:'s|[ ]is|[ ]was|[ ]seems|[ ]looks)
        [ ](?:wrong|incorrect|not[ ](?:quite[ ])?(?:right|correct)|an?[ ](?:mistake|slip|error))
      | (?:that|this)[ ](?:can't|cannot|isn't|doesn't[ ](?:seem|look))(?:[ ]be)?[ ](?:right|correct)
      | I[ ](?:made[ ]an?[ ](?:\w+[ ])?(?:mistake|error)|mis(?:read|calculated|counted|sed|spoke)
          |forgot|overlooked|was[ ]wrong|mean[t]?\b|take[ ]that[ ]back)
      | my[ ](?:mistake|apologies|bad) | oops | scratch[ ]that | on[ ](?:second[ ]thought|reflection)
      | correction(?=\W*:) | (?:wait|actually|hmm+|sorry)\W{1,4}no\b | no\W{1,4}(?:wait|sorry|actually)
      | let[ ]me[ ](?:redo|correct|fix|start[ ]over))
    | (?<=[.!?]\s)No,(?=[ ](?:it|that)) | 不对 | 错了"""
)
_DOUBTS = re.compile(
    r"(?i)(?:(?<=[.!?—–]\s)|(?<=[\n—])|^\s*)(?:(?:but|oh|hmm+),? )?"
    r"(?:wait|actually|hmm+|hold on|let me (?:reconsider|rethink|re-?calculate|recompute))\b"
)
_CONFIRMS = re.compile(
    r"(?i)\b(?:yes|yep|checks out|confirm\w*|still|stands|holds|works|matches|same|consistent"
    r"|(?<!not )(?:correct|right|fine|good))\b|[✓✔✅]"
)
_WAVERS = re.compile(
    rf"(?i)\A\W*(?:or\W+(?:it |is it |{MAYBE})|(?:but|though|although|however|then again)?\W*"
    r"(?:it|the answer) (?:could|might|may) (?:also|just as well|equally) be\b)"
)
GIVES_UP = re.compile(
    r"(?i)\b(?:none of (?:the|these|them)|neither|(?:can ?not|can't|impossible to|unable to)"
    r"(?: be)? (?:determin|decid|tell|say|answer|know|choos)|(?:not enough|insufficient) info"
    r"|(?:don't|do not) know|no idea|unknown|unclear|undetermined|it depends|not sure\W*$)"
)
_BREAKS_OFF = re.compile(
    r"""(?ix)(?:\b(?:the|an?(?<=[a-z])|of|to|and|or|but|we|is|are|was|be|by|so|then|let|me|with|for
        |that|which|from|has|have|get|gives|need|must|will|if|because|since|equals|plus|minus
        |her|his|their|per|at|as|than)|[,:=+*/(\[{\\^$-]|\\[a-z]+(?<!pi)(?<!infty)|\{[^{}]*)$"""
)
_PLANS = re.compile(
    r"(?i)^\W*(?:(?:now|next|then|first|so|finally|okay|ok),? )*(?:let(?:'s| me| us)|step \d+\W*$"
    r"|(?:we|I)(?:'ll| will| need| must| have to| still| should)(?! (?:go with|choose|pick|say)))"
)
_BESIDE_THE_POINT = re.compile(
    r"""(?ix)^\W*(?:(?:let(?:'s|[ ]me|[ ]us)|to|we[ ]can|you[ ]can|quick|as[ ]a|sanity)[ ])*
        (?:double-?[ ]?)?(?:check|verif|confirm|note\b|fun[ ]fact|by[ ]the[ ]way|for[ ]comparison
          |for[ ]reference|incidentally|p\.s|source:|confidence|indeed,|sure\W*$|great[ ]question)
    | \b(?:let[ ]me[ ]know|hope[ ](?:this|that)|feel[ ]free|anything[ ]else|would[ ]you[ ]like)\b
    | ^(?=.*\b(?:would|'d)\b)(?=.*\b(?:instead|otherwise|without|had|were(?![ ]to))\b)
    | =.*(?:[✓✔]|\b(?:checks[ ]out|matches[ ]the[ ](?:given|problem)|as[ ](?:required|given)))
    | ^\s*\(.*[a-z]{3}.*\)\W*$
    | \?\W*$"""
)
_CHECK = re.compile(
    r"(?ims)(?<=[\n.!]\s)[#* ]*(?:(?:let's|let me|to|quick|sanity) )*(?:double.?)?"
    r"(?:check|verif\w+)[\w ]{0,20}[*: ]*\n(.*)"
)
_MOST_SENTENCES = 60


class Prose(NamedTuple):
    """The sentences that may hold an unmarked answer."""

    text: str
    sentences: Sequence[str]
    is_cut: bool
    """It breaks off, so its last step is not its result."""


class Reader(Protocol):
    """Knows one kind of answer."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        """Return the answer that a statement of `text` gives, or None if it gives no such kind."""
        ...

    def implied(self, prose: Prose) -> str | None: ...


def answering_part(response: str) -> str:
    """Return the tidy reply, up to any next question that a base model invents."""
    text = tidy(reply_of(response))
    for paragraph in _ASKS_ANEW.finditer(text):
        if statements(earlier := text[: paragraph.start()]) or 0 < len(earlier.split()) <= 3:
            text = earlier
        break
    before = _NEXT_QUESTION.split(text, maxsplit=1)[0]
    if before == text or not before.strip() or before.rstrip().endswith(":"):
        return text
    # Unless an answer came first, it may be the model's own restating of the question.
    has_paragraph = text[len(before) - 1 :].startswith("\n\n") and re.search(
        r"\d|\w\.$", before.strip()
    )
    return before if statements(before) or len(before.split()) <= 3 or has_paragraph else text


def final_answer(text: str, reader: Reader) -> str | None:
    """Read the `answering_part` of a response."""
    marked = statements(text)
    marked = [statement for statement in marked if not statement.is_supposed] or marked
    while marked:
        statement = marked.pop()
        answer = reader.stated(statement, marked, text) if statement.text else UNCLEAR
        if answer is None and not GIVES_UP.search(statement.text):
            continue
        rest = text[statement.end :]
        if _WAVERS.match(rest):
            return None
        if (revised := _revision(rest)) is not None:
            return reader.implied(prose_of(revised)) or None
        if doubt := _DOUBTS.search(rest):
            second = prose_of(rest[doubt.end() :])
            if not _CONFIRMS.search(rest, doubt.end()):
                return None if second.is_cut else reader.implied(second) or answer or None
        return answer or None
    revised = _revision(text)
    return reader.implied(prose_of(text if revised is None else revised)) or None


def prose_of(text: str) -> Prose:
    sentences = split_sentences(_CHECK.sub(_kept_of_a_check, text))
    if len(sentences) > _MOST_SENTENCES:
        sentences = [*sentences[:2], *sentences[2 - _MOST_SENTENCES :]]
    is_cut = bool(sentences) and _breaks_off(sentences)
    sentences = [s for s in sentences[: -1 if is_cut else None] if not _BESIDE_THE_POINT.search(s)]
    while (
        sentences
        and _PLANS.match(sentences[-1])
        and not re.search(r"=|\b(?:is|get|hence|so) ", sentences[-1])
    ):
        sentences, is_cut = sentences[:-1], True
    return Prose(text, sentences, is_cut)


def _kept_of_a_check(section: re.Match[str]) -> str:
    """Of a section that checks the answer, only a conclusion counts."""
    concluding = (s for s in split_sentences(section[1]) if CONCLUDES.match(s) and "=" not in s)
    return "".join(f"\n{sentence}" for sentence in concluding)


def _revision(text: str) -> str | None:
    """Return what follows the last admission of a mistake, if there is one."""
    admissions = list(_TAKES_BACK.finditer(text))
    return text[admissions[-1].end() :].lstrip(" ,.:;!—–-") if admissions else None


def _breaks_off(sentences: Sequence[str]) -> bool:
    last = re.sub(r"\*\*$", ".", sentences[-1])
    if re.search(rf"""[.!?。{CLOSE}]\W*$|^\W*\w*\W*$""", last) and not last.endswith(("...", "…")):
        return False
    if any(earlier.startswith(last + " ") for earlier in sentences[:-1]):  # a loop
        return True
    if _BREAKS_OFF.search(last.rstrip(". …")) and not re.search(r"\bA$", last):
        return True
    is_open = last.count("(") > last.count(")") + last.count("]") or last.count(OPEN) > last.count(
        CLOSE
    )
    return is_open or bool(
        re.search(r"\\[(\[]|\d ?[-+*/x] \$?[\d.]+$", last) and "=" not in last[-12:]
    )
