"""What a sentence does with something that it mentions: asserts it, denies it, or only hedges."""

import re
from functools import lru_cache

from pts.runners.grading.canonical.words import topic_of, words

Span = tuple[int, int]

CONCLUDES = re.compile(
    r"""(?ix)[\W_]{0,4}\b(?:so(?![ ](?:far|that|on)\b)|therefore|thus|hence|altogether|overall
      | finally|consequently|in[ ](?:total|conclusion|summary|short)|as[ ]a[ ]result
      | that[ ](?:means|leaves|makes|gives)|donc|daher|somit|por[ ](?:lo[ ])?tanto|portanto
      | quindi|итак)\b | 所以|因此|故|したがって|よって|∴"""
)
MAYBE = (
    r"(?:maybe|perhaps|possibly|alternatively|(?:could|might|may)\s(?:also\s|just\sas\swell\s)?be)"
)
DOUBTED = re.compile(rf"(?i)\b{MAYBE}")
OR = r"(?:or|oder|ou|o|или|或者?|还是|または)"
NEGATION = re.compile(r"(?i)\b(?:not|never|cannot|neither|nor|no|except)\b|n't\b")
OTHERS_THINK = r"""(?:(?:many|some|most|people|others|you|one|students)\b[\w' ]{0,50}?
        \b(?:think|believe|assume|guess|say|claim|argue|expect|pick|choose|confuse)
    | tempt\w+ | misconception | mistakenly | common[ ](?:mistake|error|trap|pitfall)
    | (?:wrong|naive|intuitive)[ ](?:answer|approach) | first[ ](?:thought|instinct|guess)
    | (?:initially|at[ ]first|originally),?[ ](?:I[ ])?(?:thought|said|got) | I[ ]thought
    | (?:often|commonly|widely)[ ](?:thought|assumed|mistaken|confused))"""

_DENIED_BEFORE = re.compile(
    r"""(?ix)(?:\b(?:not|never|cannot|neither|nor|than|unlike|instead[ ]of|except|besides|despite
        | as[ ]opposed[ ]to|compared[ ](?:to|with)|followed[ ]by|beating|rul\w+[ ]out
        | ahead[ ]of(?:[ ]both[ ]\w+[ ]and)?
        | versus|vs\.?|eliminat\w+|exclud\w+|behind|(?:is|are|was|there's)[ ]no
        | (?:confused|mistaken)[ ](?:with|for)|nicht|pas) | n't | 不是)
    (?:[ ](?:think|believe|say)[ ](?:that[ ])?(?:it|that|this)(?:'s|[ ]is|[ ]was))?
    (?:[^\w,;:.]|\b(?:the|an?|in|at|on|by|be|option|choice|even|just|(?!only)\w+ly)\b){0,24}$"""
)
_ONLY_OTHERS_THINK = re.compile(rf"(?ix)\b{OTHERS_THINK}(?:(?!\b(?:but|however|actually)\b)[^;])*$")
_DISMISSED_AFTER = re.compile(
    r"""(?ix)\W*(?:(?:is|are|was|(?:would|can|must)[ ]be|seems|looks)[ ])?(?:\w+ly[ ]|also[ ])?
    (?:wrong|incorrect|too[ ]\w+|ruled[ ]out|eliminated|out\W*$|unlikely|tempting|a[ ]distractor
      | extraneous|rejected|discarded|(?:not|isn't)[ ](?:the[ ])?(?:correct|right|answer|it)\b
      | (?:doesn't|does[ ]not)[ ](?:fit|work|match|satisfy)|[❌✗✘])"""
)
_NEGATED_AFTER = re.compile(
    r"""(?ix)\W{0,3}(?:is|are|was|were|does|do|did|would|can|could|has)(?:[ ]\w+ly)?
    (?:n?'t|[ ]?not|[ ]never)\b(?![ ](?:only|just))
    (?!.*\b(?:but|yet)(?:[ ](?:it|he|she))?[ ](?:is|was)\b)"""
)
_ASIDE = re.compile(
    r"""(?ix)(?:(?:^|(?<=[,;—–])|(?<=\s-))\W*(?:(?:so|therefore|thus),?[ ])?
        (?:after|before|if|when|once|while|whereas|given|assuming|with|without|including|as
          | up[ ]from|down[ ]from|based[ ]on|having|using|who|where|i\.e|unlike|out[ ]of
          | attained|achieved
          | which(?![ ](?:gives|equals|means|leaves|makes|brings|comes|\w+s[ ]to)))
      | \b(?:because|since|(?:even[ ])?though|although|compared))\b
    (?:(?!,[ ]|;|\b(?:so|therefore|thus)\b).)*
    | ^comparing[ ](?:\S+,[ ])*\S+[ ]and[ ]\S+,
    | (?<![\w)}\\])\((?:[^()]|\([^()]*\))*\)"""
)
_SET_ASIDE = re.compile(
    r"""(?ix)(?:\b(?:although|though|while|whereas)\b | ,[ ](?:which|who|where|whose)\b
    | ^(?:between|among|of[ ]the[ ]two)\b | \bwith\b(?=.*[ ](?:second|close|behind)))[^,;]*$
    | ^(?:comparing|between|among|of)[ ](?:\w+,[ ])*(?:\w+[ ]and[ ])?$"""
)
_GIVES_A_REASON = re.compile(
    r"(?i)\w.*\b(?:because|since)\b(?:(?!\b(?:so|therefore|it is)\b)[^,;])*$"
)
_OVERRULED_AFTER = re.compile(
    r"""(?ix)[^;]*?\bbut[ ](?:actually|in[ ]fact
    | (?:it|the[ ][\w ]{1,30})(?:'s|[ ]is|[ ]was)[ ](?:actually[ ]|really[ ])?(?-i:[A-Z]))"""
)
# "Vermeer, a contemporary of", "the Ravens beat the" and "Equatorial" each name another answer.
_DESCRIBES_ANOTHER = re.compile(
    r"""(?x)(?P<name>[A-Z][\w'-]+),[ ](?:an?|the|his|her|one[ ]of|ein\w*|un\w?|l[ea]|el)
        [ ](?:(?!\b(?:is|was|are|were)\b)[^,])*
        [ ](?:of|to|with|by|before|after|behind|von|de|di)[ ](?:the[ ])?$
    | [ ](?P<verb>beat|defeated|outscored|overtook|preceded|(?:came|happened)[ ]before)
        [ ](?:the[ ])?$"""
)
_LONGER_PLACE = re.compile(r"(?<=[a-z] )(?!Mount|Lake|River)(?P<name>[A-Z][a-z]+) $")
_ASKS_FOR_A_PLACE = re.compile(r"(?i)\bwhere\b|\b(?:city|town|country|state|capital|located)\b")
_ITEM = r"(?:(?:the|an?) )?[\w'-]+(?: [A-Z][\w'-]*){0,2}"
_LIST = re.compile(rf"(?<![\w'-]){_ITEM}(?:(?:, (?:and )?|; | and ){_ITEM})+(?=\W*$)")
_OR_BEFORE = re.compile(rf"(?i)(?:\b{OR}|(?<=\w)/|\beither)\W*(?:(?:{MAYBE}|it|the|an?|in)\W+)*$")
_OR_AFTER = re.compile(
    rf"(?i)(?!\W*\(or\b|, or [^,]*, )"  # which bring in another name for it
    rf"(?:(?:, {_ITEM})*\W*(?:\bor\b(?! (?:simply|just|more|rather|so)\b)|或|还是)|/\w"
    rf"|\W*(?:but|though|although)\b.*\b{MAYBE})"
)
_QUESTION_LABEL = re.compile(r"^Q(?:uestion)?: ?")
_LISTED_OR_A_LABEL = re.compile(r"[-*] |\(?\w[).:](?: |$)(?<!Q: )|\w+:$")
# What a reply seldom repeats: "in what year", "in dollars", a formula, a command.
_SELDOM_REPEATED = re.compile(
    r"(?i)\bwhat (?:year|day|date|time)\b|,? in (?:\S+|simplest form)\?$|\$[^$ ][^$]*[^$ ]\$(?!\d)"
    r"|^(?:find|calculate|compute|evaluate|determine|solve|simplify|give|name)\b"
)
_SUBJECT = re.compile(r"(?i)\b(?:what is|what was|find) the (\w+(?: \w+)?) (?:of|for|in)\b")
_REACH = 200


def asserts(sentence: str, span: Span, query: str) -> bool | None:
    """Say whether a plain sentence gives the phrase there as its answer; None if it hedges."""
    start, end = span
    before, after = sentence[max(0, start - _REACH) : start], sentence[end : end + _REACH]
    opens_on_why = re.match(r"(?:Because|Since)\b[^,]*$", before) and ", " in after
    is_reason = (_GIVES_A_REASON.search(before) or opens_on_why) and not re.search(
        r"(?i)\bwhy\b|reason|cause", query
    )
    other = (_LONGER_PLACE if _ASKS_FOR_A_PLACE.search(query) else _DESCRIBES_ANOTHER).search(
        before
    )
    if (
        is_denied(sentence, start)
        or is_dismissed(sentence, end, query)
        or _is_set_aside(before, query)
        or _OVERRULED_AFTER.match(after)
        or is_reason
        or (other and other[other.lastindex or 0] not in ask_of(query))
    ):
        return False
    is_hedged = _OR_BEFORE.search(before) or _OR_AFTER.match(after)
    return None if is_hedged or _is_listed(before, sentence[start], after, query) else True


def is_denied(sentence: str, start: int) -> bool:
    """Say whether what starts here is negated, set against the answer, or someone else's view."""
    return bool(
        _DENIED_BEFORE.search(sentence, max(0, start - 80), start)
        or _ONLY_OTHERS_THINK.search(sentence, max(0, start - _REACH), start)
    )


def is_dismissed(sentence: str, end: int, query: str) -> bool:
    """Say whether the words after it rule it out. "Pluto is not" answers "which is not"."""
    ask = ask_of(query)
    if NEGATION.search(ask) or re.search(r"(?i)\b(?:incorrect|false|wrong|extraneous)\b", ask):
        return False
    return bool(_DISMISSED_AFTER.match(sentence, end) or _NEGATED_AFTER.match(sentence, end))


def outermost(spans: list[Span]) -> list[Span]:
    """Leave out a mention within another, as "carbon" is within "carbon dioxide"."""
    return [s for s in spans if not any(o != s and o[0] <= s[0] < s[1] <= o[1] for o in spans)]


def in_aside(sentence: str, start: int) -> bool:
    """Say whether a place is in brackets or in a subordinate clause."""
    return any(a <= start < b for a, b in _asides(sentence))


def emphasised(sentence: str) -> list[str]:
    """Return what is in bold, but for labels and headings."""
    bold = re.findall(r"\*\*(.+?\*\*:?)", sentence)
    return [text[:-2] for text in bold if not re.match(r"Step|\d+\. |.*(?::\*\*|:)$", text)]


@lru_cache(maxsize=256)
def echo(query: str, sentence: str) -> float:
    """Return the share of the question's own words that a sentence takes up."""
    subject = _SUBJECT.search(ask_of(query))
    if subject and re.search(rf"(?i)(?:^\W*|\bthe ){subject[1]} (?:is|was)\b", sentence):
        return 1.0
    asked = _topic_asked(query)
    return len(asked.intersection(topic_of(sentence))) / len(asked) if asked else 0.0


@lru_cache(maxsize=256)
def ask_of(query: str) -> str:
    """Return the sentence that asks, without the story before it or the options after it."""
    sentences = [
        s.strip() for s in re.split(r"(?:(?<=[.?!])|(?<=[.?!]['\"]))\s+|\n", query) if s.strip()
    ]
    prose = [s for s in sentences if not _LISTED_OR_A_LABEL.match(s)]
    asking = [s for s in prose if s.endswith("?") or _QUESTION_LABEL.match(s)] or prose or [""]
    return _QUESTION_LABEL.sub("", asking[-1])


@lru_cache(maxsize=256)
def _topic_asked(query: str) -> frozenset[str]:
    topic = topic_of(_SELDOM_REPEATED.sub("", ask_of(query)))
    return frozenset(word for word in topic if not word[0].isdecimal())


@lru_cache(maxsize=64)
def _asides(sentence: str) -> list[Span]:
    return [match.span() for match in _ASIDE.finditer(sentence)]


def _is_set_aside(before: str, query: str) -> bool:
    """A relative clause that takes up the question answers it: "Mozart, who was born in"."""
    aside = _SET_ASIDE.search(before)
    leads_to_it = aside and re.fullmatch(
        r", wh\w+ (?!.*\bthan\b).*?\b([a-z]+) (?:is|was|in|by|the) ", aside[0]
    )
    return bool(aside) and not (leads_to_it and echo(query, leads_to_it[1]))


def _is_listed(before: str, initial: str, after: str, query: str) -> bool:
    """Say whether a phrase is one of several of its kind. "Paris, France" is one place."""
    paired = re.match(r" and (\w+) (?:are|were) both\b", after)
    if " or " in query and (
        (paired and paired[1] in query) or (before.endswith(" and ") and " both " in after[:11])
    ):
        return True
    item = "X" if initial.isupper() else "x"  # as one item, its own commas make no list
    listed = _LIST.search(before + item + after)
    if not listed or not listed.start() <= len(before) < listed.end():
        return False
    items = re.split(r", (?:and )?|; | and ", listed[0])
    rivals = [i for i in items if i != item and i[0].isupper() == item.isupper()]
    if item == "x":
        return bool(rivals) and (len(items) > 2 or not before[: listed.start()].strip())
    offered = f" {' '.join(words(query))} " if " or " in query else ""
    is_address = " and " not in listed[0] and (len(items) == 2 or _ASKS_FOR_A_PLACE.search(query))
    return any(not is_address or f" {' '.join(words(rival))} " in offered for rival in rivals)
