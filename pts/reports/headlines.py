"""The plain sentence that a trace or a finding opens on, in every kind of output."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pts.reports.queries import Row, list_literal, rows_of, template
from pts.store.duck import Connection
from pts.text import printable, shorten

_MOST_TOKENS = 120_000
_LONGEST_QUOTE = 70
_LONGEST_LEAD = 30


def list_traces(
    connection: Connection, run_ids: Collection[str], most: int, prefixes: Sequence[str] = ()
) -> list[Row]:
    """Return rows of `trace_list`, each with its headline."""
    listed = rows_of(
        connection,
        template("trace_list"),
        {"run_id": run_ids},
        most=1000 if prefixes else int(most),
        tokens=10**12 if prefixes else _MOST_TOKENS,
        prefixes=list_literal(prefixes),
    )
    return [row | {"headline": _headline(row)} for row in listed]


def _headline(trace: Row) -> str:
    """Say where a row of `trace_list` was decided, by how much, and how sure that is."""
    doubts = ["no test confirmed it, and its size may run high"] * trace["is_untested"]
    doubts += ["the search is unresolved, so there may be more"] * trace["is_unresolved"]
    return "; ".join([_decided(trace) if trace["deciding"] else _undecided(trace), *doubts]) + "."


def headline_of_finding(event: Row, outcome: str | None) -> str:
    place = _place(event)
    doubts = ["this contradicts the direction that was confirmed"] * event["is_contradicted"]
    if event["rests_on_forcing"]:
        doubts.append("it may only show that answers were cut off and forced")
    return "; ".join([f"{place[0].upper()}{place[1:]}, {_move(event, outcome)}", *doubts]) + "."


def scale_of(finding: Mapping[str, Any]) -> str:
    """Return what its sizes' names begin with."""
    return "answer" if finding["answer"] else "prob"


def _decided(trace: Row) -> str:
    event, outcome = trace["deciding"], trace["outcome"]
    verb = "lost" if trace["is_lost"] else "won" if trace["success"] else "decided"
    opening = "The outcome was decided" if outcome else f"The answer was {verb}"
    place = "where the model stopped" if trace["is_at_stop"] else _place(event)
    if event["token_end"] - event["token_start"] == 1 and trace["written_before"].strip():
        place += f", after «{printable(_last_words(trace['written_before']))}»"
    return f"{opening} {place}: {_move(event, outcome)}"


def _undecided(trace: Row) -> str:
    if trace["conclusion"] == "still":
        follows_answers = trace["follows"] == "answer"
        start = trace["answer_prob_at_start" if follows_answers else "prob_at_start"]
        subject = "its own answer" if follows_answers else _sought(trace["outcome"])
        return (
            f"No one place decided it: the chance of {subject} "
            + ("" if start is None else f"was {start:.2f} at the prompt, and ")
            + f"by the fit is at least 90% likely to stay within a band {trace['band']:g} wide"
        )
    if trace["follows"] is None and trace["largest"] is None:
        return "It was not searched for where it was decided"
    if trace["conclusion"] == "explained":
        return "No place is shown to have decided it: what was found moves against how it ended"
    return "No place is shown to have decided it, though the chance may move"


def _place(event: Row) -> str:
    label, width = event["label"], event["token_end"] - event["token_start"]
    if width == 1:
        return f"at the token «{printable(shorten(label, _LONGEST_QUOTE))}»"
    label, half = " ".join(label.split()), _LONGEST_QUOTE // 2
    quote = printable(label if len(label) <= _LONGEST_QUOTE else f"{label[:half]}…{label[-half:]}")
    if event["event_type"] == "thought_anchor":
        return f"in the sentence «{quote}»"
    return f"over about the {width:,} tokens «{quote}»"


def _last_words(text: str) -> str:
    line = re.split(r"\n|[.!?] ", text.rstrip())[-1].strip()
    tail = line[-_LONGEST_LEAD:]
    return tail if tail == line else tail.partition(" ")[2] or tail


def _move(event: Row, outcome: str | None) -> str:
    before, after, delta = (event[f"{scale_of(event)}_{n}"] for n in ("before", "after", "delta"))
    answer = event["answer"] and f"the answer «{printable(shorten(event['answer'], 30))}»"
    verb = "rose" if delta > 0 else "fell" if delta < 0 else "went"
    other = " with another sentence" * (event["intervention_type"] == "replace_sentence")
    interval = (
        "no interval is recorded"
        if event["delta_low"] is None
        else f"95% interval {_signed(event['delta_low'])} to {_signed(event['delta_high'])}"
    )
    return (
        f"the chance of {answer or _sought(outcome)} {verb} from {before:.2f}{other} to "
        f"{after:.2f}, a change of {_signed(delta)} ({interval})"
    )


def _sought(outcome: str | None) -> str:
    return printable(outcome) if outcome else "a right answer"


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−")
