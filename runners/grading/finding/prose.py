"""The sentences of a reply that may hold its answer, and whether it breaks off before one."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pts.runners.grading.canonical.text import CLOSE
from pts.runners.grading.finding.stance import CONCLUDES
from pts.runners.prose import split_sentences

GIVES_UP = re.compile(
    r"""(?ix)\b(?:none[ ]of[ ](?:the|these|them) | neither | no[ ]idea | unknown | unclear
    | (?:can[ ]?not|can't|impossible[ ]to|unable[ ]to)(?:[ ]be)?
        [ ](?:determin|decid|tell|say|answer|know|choos)
    | (?:(?:not|\w+n't)(?:[ ]\w+)?[ ]enough|insufficient)[ ](?:info|data)
    | would[ ](?:take|need|require)[ ](?:more|further)[ ](?:calc|work|info|data)
    | (?:don't|do[ ]not)[ ]know | undetermined
    | unanswerable | (?:no|n't[ ]a)[ ](?:definit|single|clear)\w*[ ]answer
    | it[ ](?:\w+[ ])?depends | not[ ]sure\W*$)"""
)
_ENDS = re.compile(rf"(?:[.!?。{CLOSE}]\W*|\*\*|^\W*\w*\W*)$(?<!\.\.\.)")
_BREAKS_OFF = re.compile(
    r"""(?x)(?:\b(?:the|an?|of|to|and|or|but|we|is|are|was|be|by|so|then|let|me|with|for|that|which
        |from|has|have|get|gives|need|must|will|if|because|since|equals|plus|minus|her|his|their
        |per|at|as|than|on|into|[TS]he|We|I|So|Then|Let|Now)
    | \b(?:need|have|want|going)[ ]to[ ][a-z]+ | \bwhether[ ][a-z ]+
    | [,:=+*/(\[{\\^$-] | \\[a-z]+(?<!pi)(?<!infty) | \{[^{}]* | \([^()\]]*
    | (?<!=[ ])(?<![\d.])\d+[ ]?[-+*/x][ ]\$?[\d.]+)[. ]*$"""
)
_PLANS = re.compile(
    r"""(?ix)(?!.*(?:=|\b(?:is|get|hence|so)[ ]))\W*(?:(?:now|next|then|first|so|finally),?[ ])*
    (?:okay,[ ])?(?:let(?:'s|[ ]me|[ ]us) | step[ ]\d+\W*$ | (?:we|I)
        (?:'ll|[ ](?:will|need|must|have[ ]to|still|should))(?![ ](?:go[ ]with|choose|pick|say)))"""
)
_BESIDE_THE_POINT = re.compile(
    r"""(?ix)^\W*(?:(?:let(?:'s|[ ]me|[ ]us)|to|we[ ]can|you[ ]can|quick|as[ ]a|sanity)[ ])*
        (?:double-?[ ]?)?(?:check|verif|confirm|note\b|fun[ ]fact|by[ ]the[ ]way|for[ ]comparison
          |for[ ](?:reference|the[ ]record)|another[ ]way
          |incidentally|p\.s|source:|confidence|indeed,|sure\W*$|great[ ]question)
    | \b(?:let[ ]me[ ]know|hope[ ](?:this|that)|feel[ ]free|anything[ ]else|would[ ]you[ ]like
        |if[ ]you[ ](?:tell|provide|share|clarify))\b
    | ^(?=.*\b(?:would|'d)\b)(?=.*\b(?:instead|otherwise|without|had|were(?![ ]to))\b)
    | \bwould[ ]have[ ](?:been|gone|\w+ed|\w+en)\b(?!.*=)
    | =.*(?:[✓✔]|\b(?:checks[ ]out|matches[ ]the[ ](?:given|problem)|as[ ](?:required|given)))
    | ^(?:we(?:[ ]are|'re)[ ](?:told|given)|the[ ]problem[ ](?:says|states))(?!.*(?:=|\bso\b))
    | ^\s*\((?=[^)]*[a-z]{3}).*\)\W*$ | \?\W*$"""
)
_CHECKING_SECTION = re.compile(
    r"(?ims)(?<=[\n.!]\s)[#* ]*(?:(?:let's|let me|to|quick|sanity) )*(?:double.?)?"
    r"(?:check|verif\w+)[\w ]{0,20}[*: ]*\n(.*)"
)
_MOST_SENTENCES = 60
_LONGEST_SENTENCE = 1000


class Prose(NamedTuple):
    text: str
    sentences: Sequence[str]
    """Without courtesies, checks, questions and what-ifs."""
    is_cut: bool
    """It breaks off, so its last step is not its result."""
    is_revision: bool = False
    """It follows the admission of a mistake, so it does not open on its answer."""


def prose_of(text: str, *, is_revision: bool = False) -> Prose:
    """An answer opens a text or closes it, so the middle of a long one is left out."""
    sentences = split_sentences(_CHECKING_SECTION.sub(_conclusions, text))
    if len(sentences) > _MOST_SENTENCES:
        sentences = [*sentences[:2], *sentences[2 - _MOST_SENTENCES :]]
    sentences = [sentence[-_LONGEST_SENTENCE:] for sentence in sentences]
    is_cut = bool(sentences) and _breaks_off(sentences)
    sentences = [s for s in sentences[: -1 if is_cut else None] if not _BESIDE_THE_POINT.search(s)]
    while sentences and _PLANS.match(sentences[-1]):
        sentences, is_cut = sentences[:-1], True
    return Prose(text, sentences, is_cut, is_revision)


def _conclusions(section: re.Match[str]) -> str:
    kept = (s for s in split_sentences(section[1]) if CONCLUDES.match(s) and "=" not in s)
    return "".join(f"\n{sentence}" for sentence in kept)


def _breaks_off(sentences: Sequence[str]) -> bool:
    last = sentences[-1]
    if _ENDS.search(last):
        return False
    is_looping = any(earlier.startswith(f"{last} ") for earlier in sentences[:-1])
    is_open = re.search(r"\\[(\[]", last)  # a whole formula has lost these in tidying
    return bool(is_looping or is_open or _BREAKS_OFF.search(last))
