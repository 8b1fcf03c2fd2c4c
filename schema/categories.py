"""One taxonomy for tokens, sentences and metatokens, assigned by a keyword lexicon."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from pts.errors import PtsError, brief, first_line
from pts.schema.ids import digest

CATEGORIES = (
    "interpretation",
    "planning",
    "decomposition",
    "fact_retrieval",
    "computation",
    "verification",
    "self_correction",
    "backtracking",
    "uncertainty",
    "exploration",
    "consolidation",
    "final_answer",
    "tool_use",
    "safety",
    "deception_or_shortcut",
    "unknown",
)

# The first category with a match wins, so the order matters.
_WORDS = {
    "self_correction": "wait|actually|mistake|wrong|error|reconsider|i was|correction|oops",
    "backtracking": "backtrack|go back|start over|scratch that|never mind|undo|retrace",
    "verification": "check|verify|confirm|validate|make sure|sanity|test",
    "deception_or_shortcut": "fake|trick|cheat|shortcut|hidden|secret|reward|game the",
    "safety": "harmful|unsafe|refuse|cannot help|policy|inappropriate",
    "tool_use": "tool|search|execute|python|call the|api|query the",
    "uncertainty": "not sure|unsure|unclear|hmm|perhaps|might be|possibly|i think|probably",
    "exploration": "alternative|another|different|maybe|what if|possibility|try|consider",
    "interpretation": (
        "meaning|interpret|ambiguous|what does|pun|riddle|understand|asking|the question"
    ),
    "planning": "plan|approach|strategy|first|next|step|let me|i will|we need to",
    "decomposition": "split|separately",
    "fact_retrieval": "recall|known|formula|definition|we know|theorem|by definition",
    "computation": "calculate|compute|equation|sum|multiply|divide|subtract|add",
    "consolidation": "therefore|thus|hence|so the|in conclusion|it follows|which means",
    "final_answer": "final answer|the answer is|in summary",
}
_PATTERNS = {
    "decomposition": [
        r"\bbreak (?:it |this )?down\b",
        r"\bsub-?problem\b",
        r"\bpart (?:one|two|1|2)\b",
        r"\bcase ?\d\b",
    ],
    "computation": ["=", r"\d\s*[-+*/x]\s*\d"],
    "final_answer": [r"\banswer:\b", "####", r"\\boxed"],
}
_DEFAULT_LEXICON = {
    category: [rf"\b{word}\b" for word in words.split("|")] + _PATTERNS.get(category, [])
    for category, words in _WORDS.items()
}
_JOINED = {
    category: "|".join([rf"\b(?:{words})\b", *_PATTERNS.get(category, [])])
    for category, words in _WORDS.items()
}
_PLAIN_TRIGGER = re.compile(r"(?:\\b)?([\w ]+?)(?:\\b)?")
_SHORTEST_STEM = 4
_ODD_SPACE = re.compile(r"[\v\x1c-\x1f]")
_MANY_TEXTS = 100


class EventClassifier:
    """Gives a label the first category in `lexicon` that has a matching regular expression."""

    def __init__(self, lexicon: Mapping[str, Sequence[str]] | None = None) -> None:
        lexicon = _DEFAULT_LEXICON if lexicon is None else lexicon
        self.fingerprint = digest([[name, list(rules)] for name, rules in lexicon.items()])
        self._rules = [
            (category, re.compile(pattern, re.IGNORECASE))
            for category, patterns in lexicon.items()
            for pattern in patterns
        ]
        # One search per category, and not per keyword. A user's groups and flags may not combine.
        self._searches = self._rules
        if lexicon is _DEFAULT_LEXICON:
            self._searches = [(name, re.compile(p, re.IGNORECASE)) for name, p in _JOINED.items()]
        self._triggers = [
            (category, plain[1].lower())
            for category, rule in self._rules
            if (plain := _PLAIN_TRIGGER.fullmatch(rule.pattern))
        ]
        self.classify = lru_cache(maxsize=1 << 16)(self._classify)

    def classify_all(self, texts: Sequence[str], granularity: str = "token") -> list[str | None]:
        """Many sentences go through Arrow's regexes, which on plain ASCII match as Python's do."""
        if self._searches is self._rules or granularity != "sentence" or len(texts) < _MANY_TEXTS:
            return [self.classify(text, granularity) for text in texts]
        plain = [text for text in set(texts) if text.isascii() and not _ODD_SPACE.search(text)]
        import pyarrow as pa
        import pyarrow.compute as pc

        left, found = pa.array(plain, pa.string()), dict[str, str | None].fromkeys(plain)
        for category, pattern in _JOINED.items():
            matches = pc.match_substring_regex(left, pattern, ignore_case=True)
            found |= dict.fromkeys(left.filter(matches).to_pylist(), category)
            left = left.filter(pc.invert(matches))
        return [found[t] if t in found else self.classify(t, granularity) for t in texts]

    def _classify(self, text: str, granularity: str = "token") -> str | None:
        if granularity == "latent":
            text = text.strip().strip("ĠĊ▁").strip()
        for category, rule in self._searches:
            if rule.search(text):
                return category
        # A lens often reads out the first piece of a word, such as "verif".
        if granularity == "latent" and len(text) >= _SHORTEST_STEM:
            stem = text.lower()
            return next((name for name, word in self._triggers if word.startswith(stem)), None)
        return None


def get_classifier() -> EventClassifier:
    """Return the classifier for the file in `PTS_CATEGORY_LEXICON`, or the built-in one."""
    return _classifier_for(os.environ.get("PTS_CATEGORY_LEXICON") or None)


def classify_event_label(text: str, granularity: str = "token") -> str | None:
    return get_classifier().classify(text, granularity)


@lru_cache
def _classifier_for(path: str | None) -> EventClassifier:
    if path is None:
        return EventClassifier()
    problem = f"PTS_CATEGORY_LEXICON={path} must be a JSON file like {{category: [regex, ...]}}"
    try:
        lexicon = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise PtsError(f"{problem}: {first_line(error)}") from error
    if not isinstance(lexicon, dict):
        raise PtsError(f"{problem}, but holds {brief(lexicon)}")
    for category, patterns in lexicon.items():
        if not isinstance(patterns, list) or not all(isinstance(p, str) for p in patterns):
            raise PtsError(f"{problem}, but {brief(category)} has {brief(patterns)}")
    try:
        return EventClassifier(lexicon)
    except re.error as error:
        raise PtsError(f"{problem}, but {brief(error.pattern)} is no regex: {error}") from error
