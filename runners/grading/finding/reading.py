"""The order in which a reply is read, whatever kind of answer it gives.

The last statement counts, unless the reply then takes it back. With no statement, the answer is
what its sentences conclude. A reply that hedges, gives up or breaks off first has none.
"""

import re
from collections.abc import Sequence
from typing import Protocol

from pts.runners.grading.canonical.text import tidy
from pts.runners.grading.finding.prose import GIVES_UP, Prose, prose_of
from pts.runners.grading.finding.stance import CONCLUDES, MAYBE, OTHERS_THINK, emphasised
from pts.runners.grading.finding.statements import Statement, statements
from pts.runners.prose import split_sentences
from pts.runners.thinking import reply_of

UNCLEAR = ""
"""What a reader returns for a hedge: it ends the search, where None lets it go on."""

_NEXT_QUESTION = re.compile(
    r"\n[ \t#*]*(?:Q|Question|Problem|Exercise|User|Human|Passage|Context|Frage|Pregunta"
    r"|Вопрос|Задача|问题|問題|问)(?: ?\d+)?[ *]*:"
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
          |forgot|overlooked|was[ ]wrong|meant?\b|take[ ]that[ ]back|(?:was[ ])?(?:mix|confus)\w+)
      | I(?:'m|[ ]am)[ ](?:mixing|confusing) | (?<=[.!?]\s)sorry,(?=[ ]I\b)
      | my[ ](?:\w+[ ]){1,2}(?:was|is)[ ](?:wrong|incorrect)
      | my[ ](?:mistake|apologies|bad) | oops | scratch[ ]that | correction(?=\W*:)
      | on[ ](?:second[ ]thought|reflection) | let[ ]me[ ](?:redo|correct|fix|start[ ]over)
      | (?:wait|actually|hmm+|sorry)\W{1,4}no\b | no\W{1,4}(?:wait|sorry|actually|h\w+[ ]on))
    | (?<=[.!?]\s)No,(?=[ ](?:it|that)) | (?:\.\.\.|—)[ ]?(?:no|sorry|wait), | 不对 | 错了"""
)
_OF_OTHERS_MISTAKES = re.compile(rf"(?ix)\b{OTHERS_THINK}(?:(?!\b(?:I|wait)\b).)*")
_DOUBTS = re.compile(
    r"(?i)(?:(?<=[.!?—–]\s)|(?<=[\n—])|^\s*)(?:(?:but|oh|hmm+),? )?"
    r"(?:wait|actually|hmm+|hold on|hang on"
    r"|let me (?:reconsider|rethink|re-?calculate|recompute))\b"
)
_TURNS = re.compile(r"(?:[.!?]\s+|\n|^\W*)(?:But|However|Wait|Actually)\b|^\W*but\b")
_CONFIRMS = re.compile(
    r"(?i)\b(?:yes|yep|checks out|confirm\w*|still|stands|holds|works|matches|same|consistent"
    r"|(?<!not )(?:correct|right|fine|good))\b|[✓✔✅]"
)
_KEEPS = re.compile(
    r"(?i)\b(?:keep|(?:stick|stay) with|stand by) my (?:\w+ )?(?:answer|choice)\W*$"
)
_WAVERS = re.compile(
    rf"(?i)\W{{0,9}}(?:or\W+(?:it |is it |{MAYBE})|(?:(?:but|(?:al)?though|however|then again)\W+)?"
    r"(?:it|the answer) (?:could|might|may) (?:also|just as well|equally) be\b)"
)


class Reader(Protocol):
    """Knows one kind of answer."""

    def stated(self, statement: Statement, earlier: Sequence[Statement], text: str) -> str | None:
        """Return the answer that a statement of `text` gives, or None if it gives no such kind."""
        ...

    def implied(self, prose: Prose) -> str | None: ...


def answering_part(response: str) -> str:
    """Return the tidy reply, up to any next question that a base model invents."""
    text = tidy(reply_of(response))
    for pattern in (_NEXT_QUESTION, _ASKS_ANEW):
        question = pattern.search(text)
        before = text[: question.start()] if question else ""
        # Unless an answer came first, it may be the model's own restating of the question.
        is_answered = 0 < len(before.split()) <= 3 or statements(before)
        is_paragraph = pattern is _NEXT_QUESTION and re.search(r"(?:\d|\w\.).*\n$", before)
        if (is_answered or is_paragraph) and not before.rstrip().endswith(":"):
            text = before
    return text


def final_answer(text: str, reader: Reader) -> str | None:
    """Read the `answering_part` of a response."""
    marked = statements(text)
    firm = [statement for statement in marked if not statement.is_supposed]
    if marked and not firm and (GIVES_UP.search(text, marked[-1].end) or prose_of(text).is_cut):
        return None
    # A what-if is the answer only of a reply that reaches no other.
    for statement in marked[-1:] if not firm else ():
        if "would" in text[statement.start : statement.end]:
            own = text[statement.start : statement.end].strip()
            others = [sentence for sentence in split_sentences(text) if own not in sentence]
            if answer := reader.implied(prose_of("\n".join(others))):
                return answer
    marked = firm or marked
    while marked:
        statement = marked.pop()
        answer = reader.stated(statement, marked, text) if statement.text else UNCLEAR
        if answer is not None or GIVES_UP.search(statement.text):
            return _after(answer, statement, text[statement.end :], reader) or None
    if revision := _revision(text):
        return reader.implied(revision) or None
    second = _second_thoughts(text)
    changed = second and not second.is_cut and reader.implied(second)
    return changed or reader.implied(prose_of(text)) or None


def _after(answer: str | None, statement: Statement, rest: str, reader: Reader) -> str | None:
    """Return what a stated answer has become by the end of the reply."""
    if _WAVERS.match(rest):
        return None
    if revision := _revision(rest):
        return answer if _KEEPS.search(revision.text) else reader.implied(revision)
    if second := _second_thoughts(rest):
        return None if second.is_cut else reader.implied(second) or answer
    if _TURNS.search(rest) and not statement.is_boxed and not statement.is_heading:
        later = prose_of(rest, is_revision=True)
        last = "".join(later.sentences[-1:])
        if statement.is_supposed or CONCLUDES.match(last) or emphasised(last):
            return reader.implied(later._replace(text=last, sentences=[last])) or answer
    return answer


def _second_thoughts(text: str) -> Prose | None:
    """Return what follows a doubt that nothing after it lays to rest."""
    doubt = _DOUBTS.search(text)
    if doubt and not _CONFIRMS.search(text, doubt.end()):
        return prose_of(text[doubt.end() :], is_revision=True)
    return None


def _revision(text: str) -> Prose | None:
    """Return what follows the last admission of a mistake, if there is one."""
    own = _OF_OTHERS_MISTAKES.sub(lambda theirs: " " * len(theirs[0]), text)
    for admission in list(_TAKES_BACK.finditer(own))[-1:]:
        return prose_of(text[admission.end() :].lstrip(" ,.:;!—–-"), is_revision=True)
    return None
