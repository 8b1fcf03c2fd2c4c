"""What `pts run` prints at the end: the strongest findings in context, and what was skipped."""

from collections.abc import Mapping
from typing import Any

from pts import sql
from pts.store.catalog import Connection, fetch, open_views
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable, shorten

_FINDINGS_SHOWN = 5
_SKIPS_SHOWN = 10
_VIEWS = (
    *("events", "pivotal_tokens", "thought_anchors", "latent_metatokens"),
    *("traces", "questions", "searches"),
)
_SCALES = {
    "token": ("pivotal_token", "pivotal token", "change in P(success) [95% interval]"),
    "sentence": ("thought_anchor", "thought anchor", "change in P(success) [95% interval]"),
    "latent": (
        "latent_metatoken",
        "latent metatoken",
        "lens readout (not an effect), among unwritten tokens",
    ),
}


def print_run_report(warehouse: Warehouse, run_id: str, scales: tuple[str, ...]) -> None:
    with open_views(warehouse, _VIEWS) as connection:
        findings = fetch(connection, sql.query("findings"), run_id, _FINDINGS_SHOWN)
        query = "select event_type, count(*) as n from events where run_id = ? group by all"
        counts = {row["event_type"]: row["n"] for row in fetch(connection, query, run_id)}
        print(printable(f"Run {run_id[:12]} is complete, in {warehouse.path}"))
        for scale in scales:
            kind, noun, measure = _SCALES[scale]
            heading = count_of(counts.get(kind, 0), noun)
            print(
                f"\n{heading}. The strongest, by {measure}:" if kind in counts else f"\n{heading}."
            )
            for finding in (f for f in findings if f["event_type"] == kind):
                print(*map(printable, _describe(finding)), sep="\n")
        _print_caveats(connection, run_id)


def print_regrade_summary(warehouse: Warehouse, run_id: str) -> None:
    query = sql.query("regrade_counts")
    with open_views(warehouse, sql.mentioned_in(query)) as connection:
        (counts,) = fetch(connection, query, run_id)
    print(
        "{changed:,} of {rollouts:,} rollouts changed outcome. The source run has".format_map(
            counts
        ),
        "{source_events:,} token and sentence events; this one has {events:,}.".format_map(counts),
    )


def _describe(finding: Mapping[str, Any]) -> tuple[str, str]:
    before = shorten(printable(finding["written_before"]), 50, keep_end=True)
    label, query = shorten(finding["label"], 90), shorten(finding["query"], 60)
    if finding["prob_delta"] is None:
        readout = finding["readout_score"]
        size = f"cosine {finding['readout_cosine']:.2f}" if readout is None else f"{readout:.2f}"
        return (
            f"  {size}  layer {finding['layer']}  {query}",
            f"      {before} ⇢ «{label}»",
        )
    return (
        "  {prob_delta:+.2f} [{delta_low:+.2f}, {delta_high:+.2f}]  ".format_map(finding)
        + "{prob_before:.2f} → {prob_after:.2f}  ".format_map(finding)
        + query,
        f"      {before}«{label}»",
    )


def _print_caveats(connection: Connection, run_id: str) -> None:
    query = "select * from questions where run_id = ? order by question_index"
    questions = fetch(connection, query, run_id)
    skipped = [question for question in questions if question["skip_reason"]]
    print(f"\nSearched {len(questions) - len(skipped)} of {count_of(len(questions), 'question')}.")
    for question in skipped[:_SKIPS_SHOWN]:
        print(printable(f"  Skipped «{shorten(question['query'], 60)}»: {question['skip_reason']}"))
    if len(skipped) > _SKIPS_SHOWN:
        print(f"  The `questions` view has the other {len(skipped) - _SKIPS_SHOWN}.")
    query = """
        select count(distinct trace_id) filter (status = 'unresolved') as unresolved,
            count(distinct trace_id) as traces, bool_or(rollouts is null) as is_regraded
        from searches where run_id = ?"""
    (ends,) = fetch(connection, query, run_id)
    if ends["unresolved"]:
        remedy = (
            "run the search with this grader" if ends["is_regraded"] else "raise --max-rollouts"
        )
        print(
            f"Unresolved: {ends['unresolved']:,} of {count_of(ends['traces'], 'trace')}, which may "
            f"hold more than was found; {remedy}. The `searches` view names them."
        )
    total = count_of(sum(question["rollouts"] for question in questions), "rollout")
    if truncated := sum(question["truncated_rollouts"] for question in questions):
        print(f"{truncated:,} of {total} reached --max-new-tokens, and were used as they stood.")
    if unanswered := sum(question["unanswered_rollouts"] or 0 for question in questions):
        print(f"{unanswered:,} of {total} gave no readable answer, and count as wrong.")
