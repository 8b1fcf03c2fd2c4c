"""What a sentence does with something that it mentions: asserts it, denies it, or only hedges."""

import re
from functools import lru_cache

from pts.runners.grading.canonical.words import topic_of

CONCLUDES = re.compile(
    r"(?i)\b(?:so(?! far| that| on)|therefore|thus|hence|in (?:total|conclusion|summary|short)"
    r"|altogether|overall|finally|consequently|as a result|that (?:means|leaves|makes|gives)"
    r"|donc|daher|somit|por (?:lo )?tanto|portanto|quindi|итак)\b|所以|因此|故|したがって|よって|∴"
)
MAYBE = r"(?:maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also |just as well )?be)"
OR = r"(?:or|oder|ou|o|или|或者?|还是|または)"
NEGATION = re.compile(r"(?i)\b(?:not|never|cannot|neither|nor|no|except)\b|n't\b")

_FILLER = (
    r"(?:[\W_]|\b(?:the|an?|in|at|on|by|be|option|choice|really|actually|even|just|exactly)\b)"
)
_DENIED_BEFORE = re.compile(
    r"(?i)(?:\b(?:not|never|cannot|neither|nor|than|unlike|instead of|except|besides|despite"
    r"|as opposed to|compared (?:to|with)|followed by|ahead of|rul\w+ out|eliminat\w+|exclud\w+"
    r"|(?:confused|mistaken) (?:with|for)|nicht|pas)|n't|不是)"
    r"(?: (?:think|believe|say) (?:that )?(?:it|that|this)(?:'s| is| was))?"
    rf"(?:(?![,;:.]){_FILLER}){{0,24}}$"
)
_ONLY_OTHERS_THINK = re.compile(
    r"(?i)\b(?:(?:many|some|most|people|others|you|one|students)\b[\w ]{0,20}?"
    r"(?:think|believe|assume|guess|say|expect|pick|choose)|tempt\w+|misconception|mistakenly"
    r"|common (?:mistake|error|trap)|(?:wrong|naive|intuitive) (?:answer|approach)"
    r"|(?:initially|at first|originally),? (?:I )?(?:thought|said|got)|I (?:first |initially )?thought"
    r"|(?:often|commonly|widely) (?:thought|assumed|mistaken|confused))"
    r"(?:(?!\bbut\b|\bhowever\b|\bactually\b)[^;])*$"
)
_DISMISSED = re.compile(
    r"(?i)\W*(?:(?:is|are|was|would be|seems|looks) )?(?:\w+ly |also )?"
    r"(?:wrong|incorrect|too \w+|ruled out|eliminated|out\b|unlikely|tempting|a distractor"
    r"|(?:not|isn't) (?:the )?(?:correct|right|answer|it)\b|(?:doesn't|does not) (?:fit|work|match)"
    r"|can be (?:ruled out|eliminated)|[❌✗✘])"
)
_NEGATED_AFTER = re.compile(
    r"(?i)\W{0,3}(?:(?:is|are|was|were|does|do|did|would|can|could|has)(?: \w+ly)?"
    r"(?:n'?t|'t| ?not| never)\b(?! only| just))(?!.*\b(?:but|yet)(?: it| he| she)? (?:is|was)\b)"
)
_SUBORDINATE = re.compile(
    r"""(?ix)(?:(?:^|(?<=[,;—–])|(?<=\s-))\W*(?:(?:so|therefore|thus),?[ ])?
        (?:after|before|if|when|once|while|whereas|given|assuming|with|without|including|as
          |up[ ]from|down[ ]from|compared|based[ ]on|having|using|which|who|where|i\.e|unlike|out[ ]of)
      | \b(?:because|since|(?:even[ ])?though|although))\b
    (?:(?!,[ ]|;|\b(?:so|therefore|thus)\b).)*
    | (?<![\w)}\\])\((?:[^()]|\([^()]*\))*\)"""
)
_QUESTION_LABEL = re.compile(r"^Q(?:uestion)?: ?")
_LISTED_OR_A_LABEL = re.compile(r"[-*] |\(?\w[).:](?: |$)(?<!Q: )|\w+:$")


def is_denied(sentence: str, start: int) -> bool:
    """Say whether what starts here is negated, set against the answer, or someone else's view."""
    return bool(
        _DENIED_BEFORE.search(sentence, max(0, start - 80), start)
        or _ONLY_OTHERS_THINK.search(sentence, max(0, start - 160), start)
    )


def is_dismissed(sentence: str, end: int, query: str) -> bool:
    """Say whether the words after it rule it out. "Pluto is not" answers "which is not"."""
    if NEGATION.search(ask_of(query)) or re.search(r"(?i)\b(?:incorrect|false|wrong)\b", query):
        return False
    return bool(_DISMISSED.match(sentence, end) or _NEGATED_AFTER.match(sentence, end))


def in_aside(sentence: str, start: int) -> bool:
    """Say whether a place is in brackets or in a subordinate clause."""
    return any(a <= start < b for a, b in _asides(sentence))


def echo(query: str, sentence: str) -> float:
    """Return the share of the question's own words that a sentence takes up."""
    asked = set(topic_of(ask_of(query)))
    return len(asked.intersection(topic_of(sentence))) / len(asked) if asked else 0.0


@lru_cache(maxsize=64)
def ask_of(query: str) -> str:
    """Return the sentence that asks, without the story before it or the options after it."""
    sentences = [s.strip() for s in re.split(r"(?<=[.?!])\s+|\n", query) if s.strip()]
    prose = [s for s in sentences if not _LISTED_OR_A_LABEL.match(s)]
    asking = [s for s in prose if s.endswith("?") or _QUESTION_LABEL.match(s)] or prose or [""]
    return _QUESTION_LABEL.sub("", asking[-1])


@lru_cache(maxsize=64)
def _asides(sentence: str) -> list[tuple[int, int]]:
    return [match.span() for match in _SUBORDINATE.finditer(sentence)]
