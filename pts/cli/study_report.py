"""Prints a comparison, an audit and a study's report."""

from collections.abc import Mapping, Sequence
from typing import Any

from pts.cli.formats import Format, print_rows
from pts.errors import brief
from pts.text import printable, shorten

Row = Mapping[str, Any]

_DIFFERENCE = ("split", "metric", "first", "second", "difference", "low", "high")
_CHANGES_SHOWN = 10
_SCORES = ("accuracy", "accuracy_low", "accuracy_high", "four_group_accuracy")


def print_comparison(rows: Sequence[Row]) -> None:
    counted = [
        {**row, **{way: None if row[way] is None else len(row[way]) for way in ("better", "worse")}}
        | {"run_pairs": f"{row['wins']} won, {row['losses']} lost"}
        for row in rows
    ]
    columns = (*_DIFFERENCE, "examples", "better", "worse", "clusters")
    _table(
        "The second minus the first",
        counted,
        columns + ("run_pairs",) * (len(rows[0]["pairs"]) > 1),
    )
    for way in ("better", "worse"):
        own = [{**row, **example} for row in rows for example in row[way] or ()]
        shown = [{**row, "query": shorten(row["query"] or "", 60)} for row in own[:_CHANGES_SHOWN]]
        more = f" ({len(shown)} of {len(own):,}; --format json has all)" * (len(own) > len(shown))
        sizes = ("low", "high") if any("p_value" in row for row in own) else ()
        names = ("split", "example_id", "first", "second", "difference", *sizes, "query")
        _table(f"Questions that got {way}{more}", shown, names)
    pairs = [
        {**row, **pair} | {side: pair[f"{side}_run_id"][:12] for side in ("first", "second")}
        for row in rows
        for pair in row["pairs"]
        if row["metric"] == "accuracy" and len(row["pairs"]) > 1
    ]
    _table("Accuracy, by pair", pairs, ("split", "first", "second", "seed", "difference"))


def print_compared_runs(runs: Sequence[Row], settings: Sequence[Row]) -> None:
    rows = [{**run, "run_id": run["run_id"][:12]} for run in runs]
    _table("The runs", rows, ("run_id", "model_id", "grader"))
    rows = [
        {
            **row,
            **{side: ", ".join(brief(v, 40) for v in row[side]) for side in ("first", "second")},
        }
        for row in settings
    ]
    _table("Settings that differ", rows, ("setting", "first", "second"))


def print_audit(found: Row) -> None:
    groups = ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in found["groups"].items())
    print(f"{found['questions']:,} questions in {found['worlds']:,} worlds: {groups}.")
    rules = [{"rule": name, **found[name]} for name in ("not_rule", "not_fitted", "majority_label")]
    _table(f"The last two are fitted on {found['fitted_on']}", rules, ("rule", *_SCORES))
    _table(
        f"The strongest of {found['words_searched']:,} other words",
        found["other_words"],
        ("word", "questions_with", "true_rate_with", "accuracy", "predicts_label"),
    )


def print_study(found: Row) -> None:
    print(printable(f"Study {found['study_id'][:12]}, {found['name']}: {found['verdict']}"))
    for warning in found["warnings"]:
        print(printable(f"Warning: {warning}."))
    _table(
        f"The strongest candidate, {found['candidate']}, against the strongest control, "
        f"{found['control']}",
        found["criteria"],
        ("criterion", "limit", "value", "met"),
    )
    for part in dict.fromkeys(row["split"] for row in found["means"]):
        means = [
            {**row, "by_seed": _by_seed(found["fits"], row), "four_group": row[_SCORES[-1]]}
            for row in found["means"]
            if row["split"] == part
        ]
        columns = ("condition", "role", "accuracy", "by_seed", "four_group", "nll", "brier")
        _table(f"{part}, {means[0]['examples']:,} questions", means, columns)
    _table(
        f"When a relevant fact changes, and when irrelevant ones are added, on "
        f"{found['checks'][0]['questions']:,} generated questions",
        found["checks"],
        ("condition", "change_rate", "both_right_rate", "hold_rate"),
    )
    costs = [
        {**row, **{f"{p}_ms": 1000 * row[f"latency_{p}_seconds"] for p in ("p50", "p95")}}
        for row in found["means"]
        if row["split"] == "dev_shift" and row["latency_p50_seconds"] is not None
    ]
    _table(
        "Cost of one question, without the encoder; a fine-tuned one counts in parameters and time",
        costs,
        ("condition", "active_parameters", "macs", "p50_ms", "p95_ms"),
    )
    paired = [
        {**row, "condition": row["second_condition"], "against": row["first_condition"]}
        for row in found["comparisons"]
        if row["metric"] == "accuracy"
    ]
    columns = ("condition", "against", "split", "difference", "low", "high", "wins")
    _table("Paired accuracy; the 95% intervals leave out seeds and selection", paired, columns)


def _by_seed(fits: Sequence[Row], mean: Row) -> str:
    own = [f for f in fits if (f["condition"], f["split"]) == (mean["condition"], mean["split"])]
    return " ".join(f"{fit['accuracy']:.3f}" for fit in own)


def _table(title: str, rows: Sequence[Row], columns: Sequence[str]) -> None:
    def cell(row: Row, column: str) -> Any:
        if column == "condition" and row.get("post_hoc"):
            return f"{row[column]} (post hoc)"
        return round(row[column], 4) + 0.0 if isinstance(row[column], float) else row[column]

    if rows:
        print(f"\n{printable(title)}:")
        print_rows(columns, ([cell(row, name) for name in columns] for row in rows), Format.TABLE)
