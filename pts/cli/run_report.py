"""What `pts run` prints at the end: where answers were lost, the strongest findings, caveats."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

from pts import sql
from pts.reports.headlines import list_traces, scale_of
from pts.schema.events import MEASURED
from pts.store.catalog import open_views
from pts.store.duck import Connection, fetch
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable, shorten

_FINDINGS_SHOWN = 5
_LOST_SHOWN = 3
_SKIPS_SHOWN = 10
_VIEWS = (
    *("findings", "answer_forks", "latent_metatokens", "searches"),
    *("traces", "questions", "rejects", "forced_answers", "run_costs", "stored.events"),
    *("_stands_out", "where_decided", "trace_text"),
)
_COUNTS = """
    select event_type, count(*) filter (rests_on_forcing) as resting, count(*) - resting as standing
    from stored.events where run_id = ? group by event_type"""
_SCALES = {
    "token": ("pivotal_token", "pivotal token", "change in P({}) [95% interval]"),
    "sentence": ("thought_anchor", "thought anchor", "change in P({}) [95% interval]"),
    "span": ("decisive_span", "decisive span", "change in P({}) [95% interval]"),
    "fork": ("answer_fork", "answer fork", "change in one answer's chance [95% interval]"),
    "latent": (
        "latent_metatoken",
        "latent metatoken",
        "standard deviations above their usual level (not an effect)",
    ),
}


def print_run_report(warehouse: Warehouse, run_id: str, scales: tuple[str, ...]) -> None:
    run = find_run(warehouse, run_id)
    with open_views(warehouse, _VIEWS, [run_id], for_many_queries=True) as connection:
        findings = fetch(connection, sql.query("findings"), run_id, _FINDINGS_SHOWN)
        counts = {row["event_type"]: row for row in fetch(connection, _COUNTS, run_id)}
        print(printable(f"Run {run_id[:12]} is {run['status']}, in {warehouse.path}"))
        if counts.keys() & set(MEASURED):
            _print_lost(connection, run_id)
        for scale in _kinds_sought(run, scales):
            kind, noun, measure = _SCALES[scale]
            own, count = [f for f in findings if f["event_type"] == kind], counts.get(kind, {})
            strongest = f" The strongest, by {measure.format(run['outcome'] or 'success')}:"
            plain = " None stands out against its usual level." * (
                scale == "latent" and bool(count)
            )
            print(f"\n{count_of(count.get('standing', 0), noun)}.{strongest if own else plain}")
            for finding in own:
                print(*map(printable, _describe(finding)), sep="\n")
            if count.get("resting"):
                print(
                    f"Set aside: {count['resting']:,} more, which may only show that answers were "
                    "cut off and forced. Raise --max-new-tokens to tell."
                )
        _print_caveats(connection, run)
        _print_cost(connection, run)


def _print_lost(connection: Connection, run_id: str) -> None:
    """Traces that share a start may be lost at one place, which is said once."""
    listed = list_traces(connection, [run_id], _LOST_SHOWN)
    lost = [row for row in listed if row["is_lost"] and not row["outcome"]]
    for query, said in dict.fromkeys((row["query"], row["headline"]) for row in lost):
        print(f"\n{printable(shorten(query, 100))}\n  {said}")


def _kinds_sought(run: Mapping[str, Any], scales: tuple[str, ...]) -> list[str]:
    settings, steps = run["settings"], [scale for scale in scales if scale != "latent"]
    only_replaces = steps == ["sentence"] and settings["intervention"] == "replace_sentence"
    if steps and settings.get("outcome") == "answer":
        steps = ["fork"]
    elif steps and settings["search"] == "adaptive" and not only_replaces:
        steps.append("span")
    return steps + ["latent"] * ("latent" in scales)


def print_estimate(warehouse: Warehouse, run_id: str, estimate: Mapping[str, float]) -> None:
    run = find_run(warehouse, run_id)
    time, size = timedelta(seconds=round(estimate["seconds"])), decimal(int(estimate["bytes"]))
    print(f"Run {run_id[:12]} would take about {estimate['tokens']:,} tokens, {time} and {size}.")
    with open_views(warehouse, ["run_costs"], [run_id]) as connection:
        _print_cost(connection, run)


def _print_cost(connection: Connection, run: Mapping[str, Any]) -> None:
    for cost in fetch(connection, "from run_costs where run_id = ? and tokens > 0", run["run_id"]):
        print(
            f"Sampled {count_of(cost['tokens'], 'token')} in {cost['seconds'] or 0:,.0f} seconds."
        )
    if run["status"] == "stopped":
        change = "without it" if run["error"] == "--dry-run" else "with a higher one"
        print(f"It stopped at {run['error']}. Repeat the command {change} to go on from there.")


def print_regrade_summary(warehouse: Warehouse, run_id: str) -> None:
    query = sql.query("regrade_counts")
    with open_views(warehouse, sql.mentioned_in(query), [run_id]) as connection:
        (counts,) = fetch(connection, query, run_id)
    print(
        "{changed:,} of {rollouts:,} rollouts changed outcome. The source run has".format_map(
            counts
        ),
        "{source_events:,} findings; this one has {events:,}.".format_map(counts),
    )


def _describe(finding: Mapping[str, Any]) -> tuple[str, str]:
    before = shorten(printable(finding["written_before"]), 50, keep_end=True)
    label, query = shorten(finding["label"], 90), shorten(finding["query"], 60)
    if finding["delta_low"] is None:
        readout = finding["readout_score"]
        size = (
            f"cosine {finding['readout_cosine']:.2f}"
            if readout is None
            else f"probability {readout:.2f}"
        )
        return (
            f"  {finding['readout_surprise']:4.1f}  {size}  layer {finding['layer']}  {query}",
            f"      {before} ⇢ «{label}»",
        )
    scale, of = scale_of(finding), of_answer(finding)
    delta, first, last = (finding[f"{scale}_{name}"] for name in ("delta", "before", "after"))
    interval = "[{delta_low:+.2f}, {delta_high:+.2f}]".format_map(finding)
    return (
        f"  {delta:+.2f} {interval}  {first:.2f} → {last:.2f}{of}  {query}",
        f"      {before}«{label}»{remarks_on(finding)}",
    )


def of_answer(finding: Mapping[str, Any]) -> str:
    """Return the words that name a fork's answer."""
    return f" of «{shorten(printable(finding['answer']), 30)}»" if finding["answer"] else ""


def remarks_on(finding: Mapping[str, Any]) -> str:
    shares = finding["forced_before"], finding["forced_after"]
    remarks = ["in the thought"] * (finding["part"] == "thought")
    remarks += ["forced: {:.0%} → {:.0%}".format(*shares)] if any(shares) else []
    return f"  ({'; '.join(remarks)})" if remarks else ""


def _print_caveats(connection: Connection, run: Mapping[str, Any]) -> None:
    run_id, follows_answers = run["run_id"], run["settings"].get("outcome") == "answer"
    query = "select * from questions where run_id = ? order by question_index"
    questions = fetch(connection, query, run_id)
    skipped = [question for question in questions if question["skip_reason"]]
    searched, reached = len(questions) - len(skipped), count_of(len(questions), "question")
    if run["status"] == "stopped":
        print(f"\nSearched {count_of(searched, 'question')} so far. Only those have findings.")
    else:
        print(f"\nSearched {searched} of {reached}.")
    for question in skipped[:_SKIPS_SHOWN]:
        print(printable(f"  Skipped «{shorten(question['query'], 60)}»: {question['skip_reason']}"))
    if len(skipped) > _SKIPS_SHOWN:
        print(f"  The `questions` view has the other {len(skipped) - _SKIPS_SHOWN}.")
    (ends,) = fetch(connection, sql.query("run_end"), run_id)
    if counts := ends["conclusions"]:
        print(
            f"Of {count_of(ends['searched'], 'trace')}: {counts.get('explained', 0):,} explained, "
            f"{counts.get('still', 0):,} still (within {ends['band']}) and "
            f"{counts.get('unresolved', 0):,} unresolved. `where_decided` has a row for each."
        )
    if ends["rejects"]:
        print(f"Left out: {count_of(ends['rejects'], 'record')}. The `rejects` view says why.")
    if ends["chosen"]:
        print(_likelihood(ends))
    if ends["forced_points"]:
        print(
            f"`forced_answers` has the answers after {count_of(ends['forced_points'], 'sentence')}."
        )
    if ends["unresolved"]:
        remedy = (
            "run the search with this grader" if ends["is_regraded"] else "raise --max-rollouts"
        )
        print(
            f"{ends['unresolved']:,} of {count_of(ends['searched'], 'trace')} may hold more steps "
            f"than were found; {remedy}. In `searches`, their status is unresolved."
        )
    total = count_of(sum(question["rollouts"] for question in questions), "rollout")
    if truncated := sum(question["truncated_rollouts"] for question in questions):
        forced = sum(question["forced_rollouts"] for question in questions)
        rest = (
            ("count as unanswered" if follows_answers else "count as wrong")
            if run["settings"].get("when_cut") == "wrong"
            else "were read as they stood"
        )
        ways = [
            f"{n:,} {way}"
            for n, way in ((forced, "had their answers forced"), (truncated - forced, rest))
            if n
        ]
        budget = max(question["max_new_tokens"] or 0 for question in questions)
        print(
            f"{truncated:,} of {total} were cut off, at up to {budget:,} tokens:",
            " and ".join(ways) + ".",
        )
    if unanswered := sum(question["unanswered_rollouts"] or 0 for question in questions):
        are = "are pooled with the rare ones" if follows_answers else "count as wrong"
        print(f"{unanswered:,} of {total} gave no readable answer, and {are}.")


def _likelihood(ends: Mapping[str, Any]) -> str:
    traces = count_of(ends["chosen"], f"{ends['source']} trace")
    share = ends["mean_token_prob"]
    said = f"Along {traces}, this model writes the same next token {share:.0%} of the time"
    if ends["perplexity"] is None:
        return f"{said}, by a sample of them."
    return (
        f"{said}. Its perplexity is {ends['perplexity']:,.1f}, and its sampler could never draw "
        f"{ends['undrawable_tokens']:,} of the {ends['trace_tokens']:,} tokens"
        + (", so those are not this model's own choices." if ends["undrawable_tokens"] else ".")
    )
