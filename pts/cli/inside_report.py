"""What `pts probe`, `pts attention` and `pts discover` print."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pts import sql
from pts.cli.formats import Format, print_rows
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable, shorten

Row = Mapping[str, Any]

_TESTS = {
    "own_answer": (
        "Does the lens favour a trace's own answer before that is written?",
        "a question whose traces give different answers, after some other tokens",
    ),
    "contrast": (
        "Does it read some token more in right traces than in wrong ones, or less?",
        "a question with traces of both outcomes, among those that do not show theirs soonest",
    ),
    "curve_probe": (
        "Do states predict the curve, beyond position and the question's baseline?",
        "five questions with success curves, and tokens before their answers",
    ),
}
_VERDICTS = {
    "specific": "It steers the outcome, and more than random directions do.",
    "unspecific": "It moves the outcome, but is not told apart from random directions.",
    "not_shown": "No steering is shown.",
}


def print_probe(warehouse: Warehouse, run_id: str) -> None:
    tests = _rows(
        warehouse, "from lens_tests where run_id = ? order by p_value, -abs(effect), layer", run_id
    )
    run = find_run(warehouse, run_id)
    outcome = run["outcome"] or "a right answer"
    print(f"The traces of run {run['source_run_id'][:12]}:\n")
    for test, (question, needs) in _TESTS.items():
        own = [row for row in tests if row["test"] == test]
        layers = ", ".join(map(str, sorted({row["layer"] for row in own if row["is_shown"]})))
        shown = sorted((row for row in own if row["is_shown"]), key=lambda row: -abs(row["effect"]))
        answer = f"Yes, at layers {layers}, most at {shown[0]['layer']}" if shown else "Not shown"
        if not own:
            print(f"{question}\n  Not tested: it takes {needs}.\n")
            continue
        counts = (
            f"{count_of(own[0]['traces'], 'trace')} of {count_of(own[0]['questions'], 'question')}"
        )
        print(f"{question}\n  {answer} (least p = {own[0]['p_value']:.4f}, on {counts}).")
        for row in [row for row in shown if row["label"]][:5]:
            side = f"{'more' if row['effect'] > 0 else 'less'} in traces with {outcome}"
            print(printable(f"  «{row['label']}» at layer {row['layer']}: {side}"))
        print()
    query = """
        select layer, r2_position, r2_baseline, r2_control, r2_states, r2_probe, p_value
        from curve_probes where run_id = ? order by layer"""
    _table(
        "The curves' variance that is explained, on held-out questions",
        _rows(warehouse, query, run_id),
    )
    query = """
        select trace_id[7:18] as trace, text as answer,
            held_after, layer, likely_after, written_after
        from first_held where run_id = ? and role = 'own' and held_after is not null
        order by written_after - held_after desc, trace_id limit 5"""
    _table(
        "The earliest that a trace held its answer, in generated tokens",
        _rows(warehouse, query, run_id),
    )
    print(f"Run {run_id[:12]}: see `first_held`, `lens_tests` and `curve_probes`, or `pts plot`.")


def print_attention(warehouse: Warehouse, run_id: str) -> None:
    query = """
        select cell.trace_id[7:18] as trace, cell.excess,
            masked.label as masked, later.label as later
        from attention_suppression as cell
        inner join sentence_attention as masked using (run_id, trace_id, sentence_index)
        inner join sentence_attention as later
            on (later.run_id, later.trace_id, later.sentence_index)
            = (cell.run_id, cell.trace_id, cell.later_index)
        where cell.run_id = ? and cell.later_index > cell.sentence_index + 1 and cell.excess > 0
            and cell.log_kl > -14  -- which is above rounding
        order by cell.excess desc, trace, cell.sentence_index limit 5"""
    _table(
        "Where a sentence most depends on one that is not its neighbour",
        _rows(warehouse, query, run_id),
    )
    query = """
        select layer, head, kurtosis, traces from receiver_heads where run_id = ?
        order by kurtosis desc, layer, head limit 5"""
    heads = _rows(warehouse, query, run_id)
    _table("The first receiver heads", heads)
    if not heads:
        print("No receiver heads: they take a trace of eight sentences.\n")
    query = """
        select * exclude (run_id, run_status) from attention_agreement
        where run_id = ? order by importance, attention"""
    _table("Agreement with resampled importance", _rows(warehouse, query, run_id))
    print(
        f"Run {run_id[:12]}: see `attention_suppression` and `sentence_attention`, or `pts plot`."
    )


def print_discovery(warehouse: Warehouse, run_id: str) -> None:
    run = find_run(warehouse, run_id)
    settings, outcome = run["settings"], run["outcome"] or "success"
    print(
        f"The direction is from {count_of(settings['pivots'], 'pivotal token')}; "
        f"{settings['stating_the_answer']} more only state the answer.\n"
    )
    query = """
        select kind, layer, strength, rate, delta, delta_low, delta_high, kl, answered_ratio
        from steering_effects where run_id = ? and split = 'test' and kind <> 'random'
        order by kind = 'prompt', strength"""
    _table(f"P({outcome}) on the test questions", _rows(warehouse, query, run_id))
    verdicts = _rows(warehouse, "from steering_verdicts where run_id = ?", run_id)
    for row in verdicts:
        print(
            _VERDICTS[row["verdict"]],
            "At layer {layer} and strength {strength}, adding it against subtracting it gives "
            "{contrast:+.2f}{own} on {questions} questions.\n"
            "The best of {random_directions} random directions gives {best_random_contrast:+.2f}, "
            "so p = {p_value:.2f}.\nThe instructions give {prompt_contrast:+.2f}, so its advantage "
            "over them is {advantage:+.2f}{lead}.".format(
                **row, own=_interval(row, "contrast"), lead=_interval(row, "advantage")
            ),
            sep="\n",
        )
    if not verdicts:
        print("No setting was within --max-kl and --min-answered-ratio, so none was tested.")
    print(f"\nRun {run_id[:12]}: see `steering_verdicts` and `steering_effects`, or `pts plot`.")


PRINTERS: dict[str, Callable[[Warehouse, str], None]] = {
    "probe": print_probe,
    "attention": print_attention,
    "discover": print_discovery,
}


def _interval(row: Row, name: str) -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "" if low is None else f" [{low:+.2f}, {high:+.2f}]"


def _rows(warehouse: Warehouse, query: str, run_id: str) -> list[dict[str, Any]]:
    with open_views(warehouse, sql.mentioned_in(query), [run_id]) as connection:
        return fetch(connection, query, run_id)


def _table(title: str, rows: Sequence[Row]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return shorten(value.strip(), 40)
        return round(value, 3) + 0.0 if isinstance(value, float) else value

    if rows:
        print(printable(f"{title}:"))
        print_rows(
            list(rows[0]), ([cell(value) for value in row.values()] for row in rows), Format.TABLE
        )
        print()
