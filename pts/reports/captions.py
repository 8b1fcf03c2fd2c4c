"""The captions that depend on an exhibit's rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from pts.reports.queries import Row
from pts.text import count_of


def about_grid(rows: list[Row]) -> str:
    shown, total = len({row["position"] for row in rows}), rows[0].get("positions", 0)
    subset = (
        f" These are {shown:,} of {total:,} positions: those before a finding, then the strongest."
    )
    shade = (
        "the probability that the lens gives it"
        if rows[0]["readout_cosine"] is None
        else "the cosine of the state with its direction"
    )
    return (
        "A lens turns a hidden state into words. Each column is a token that the model had just "
        "read (… skips some), and each row a layer. A cell has the word (metatoken) that stood "
        f"out most from its usual level there, shaded by {shade}. A blank cell has none stored. "
        "A readout is not an effect on success." + (subset if shown < total else "")
    )


def about_effects(rows: list[Row]) -> str:
    total, ruled_out = rows[0]["effects"], sum(row["is_ruled_out"] for row in rows)
    has_intervals = any(row["delta_low"] is not None for row in rows)
    return _sentences(
        f"The {len(rows)} largest of {total:,} distinct effects, which picking makes run high."
        if len(rows) < total
        else f"{count_of(total, 'distinct effect')}.",
        "Lines are 95% intervals." if has_intervals else "No interval is recorded.",
        ruled_out and f"An audit ruled out the {ruled_out} marked with a grey cross.",
    )


def about_series(rows: list[Row]) -> str:
    shown, total = rows[-1]["place"], rows[0]["places"]
    return _sentences(
        "Each is measured on the same text under every condition, with 95% intervals. An effect is "
        "the change in P(success), or in the chance of the answer after an arrow. It shrinks too "
        "where the model always writes that text.",
        shown < total and f"These are the {shown} strongest of {total:,}.",
    )


def about_curve(rows: list[Row]) -> str:
    return _sentences(
        "Fitted to all rollouts, with a 95% band. Each Δ is from rollouts of its own, so it "
        "need not equal the curve's move.",
        any(row["event_type"] == "forced_answer" for row in rows)
        and "The dots are what the model answers if it is stopped after each sentence.",
    )


def about_heatmap(rows: list[Row]) -> str:
    fewest, most = (pick(row["examples"] for row in rows) for pick in (min, max))
    counts = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    loops = {row["loop_index"] for row in rows}
    return _sentences(
        f"Each cell is a percent of {counts} examples. A box marks the task's own depth.",
        "The run does not record its training, so nothing is marked as held out."
        if rows[0]["held_out_depth"] is None
        else "Orange bars mark any depths and loops that training never had.",
        max(loops) - min(loops) >= len(loops) and "Loops with no readout have no column.",
    )


def lens_target(rows: Sequence[Mapping[str, Any]]) -> str:
    return "that loop's own step" if rows[0]["is_of_steps"] else "the right answer"


def about_lens(rows: list[Row]) -> str:
    return (
        f"The percent of examples in which the logit lens reads {lens_target(rows)}. "
        "A readout is not an effect."
    )


def _sentences(*sentences: str | int) -> str:
    return " ".join(map(str, filter(None, sentences)))


def about_repair(rows: list[Row]) -> str:
    return (
        "Among examples whose right answer has settled. Repair (wrong → right) is a share of "
        "those wrong at t, damage of those right at t, and net gain of all."
        if rows[0]["scope"] == "post_nominal"
        else "No right answer settles within these loops, so these changes are observations, "
        "and not repair or damage."
    )


def about_survival(rows: list[Row]) -> str:
    return (
        "{solved:,} examples were right at or after their depth; {never_solved:,} were not, or did "
        "not get that far. Survival is a share of those observed. The censored lack a later loop."
    ).format_map(rows[0])


def about_suppression(rows: list[Row]) -> str:
    return _sentences(
        "How far masking one sentence moves the predictions in a later one.",
        rows[0]["joined"] > 1 and f"Each cell is the largest of {rows[0]['joined']} sentences.",
    )


def about_places(rows: list[Row]) -> str:
    shown, total = rows[-1]["place"], rows[0]["values"]
    return _sentences(
        "Each trace counts once, at the place that decided it: won where that raised P(success), "
        "lost where it lowered it, and turned where it only chose among answers. Kinds of sentence "
        "come from keywords, and a common kind collects more. No test stands behind a difference.",
        shown < total and f"These are the {shown} commonest of {total:,} values.",
    )
