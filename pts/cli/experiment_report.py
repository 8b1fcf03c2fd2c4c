"""Prints the experiments of `pts what-if`: each place once, with a line for each condition."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pts.errors import PtsError
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable, shorten

Row = Mapping[str, Any]

_PLACES_SHOWN, _ANSWERS_SHOWN = 20, 4
_VERDICTS = {
    "raises": "raises it",
    "lowers": "lowers it",
    "small": "moves it by under 0.2, if at all",
    "unclear": "unclear, with these --num-samples",
    "forced": "may be due to answers that were cut off; raise --max-new-tokens",
}
_VISITS = (
    "      {chance_at_start:.2f} from the prompt; {visit_share:.0%} come here word for word, "
    "and from here {written_share:.0%} write this"
)


def print_experiments(warehouse: Warehouse, run_ids: Sequence[str]) -> None:
    """It fails if nothing could be measured."""
    chosen = "where list_contains($1, run_id)"
    shown = f"{chosen} and experiment_index < {_PLACES_SHOWN}"
    with open_views(warehouse, ["remeasured", "experiment_answers"], run_ids) as connection:
        every = fetch(connection, f"select verdict, reason from experiments {chosen}", run_ids)
        rows = fetch(connection, f"from experiments {shown} order by experiment_index", run_ids)
        again = fetch(connection, f"from remeasured {shown}", run_ids)
        answers = fetch(
            connection, f"from experiment_answers {shown} order by share desc, answer", run_ids
        )
    reasons = Counter(row["reason"] for row in every if row["reason"])
    if every and reasons.total() == len(every):
        raise PtsError(f"nothing could be measured: {reasons.most_common(1)[0][0]}")
    details = {_key(row): row for row in again}
    places, said = defaultdict(list), defaultdict(list)
    for row in sorted(rows, key=lambda row: run_ids.index(row["run_id"])):
        places[row["experiment_index"]].append({**row, **details.get(_key(row), {})})
    for row in answers:
        said[*_key(row), row["side"]].append(row)
    run = find_run(warehouse, run_ids[0])
    lines = []
    for own in places.values():
        lines += _place(own, run["outcome"] or "success")
        for row in own:
            lines += _result(row, said, is_named=len(run_ids) > 1 or not row["edit"])
        lines.append("")
    verdicts = Counter(row["verdict"] or "not measured" for row in every)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    subset = f" The first {_PLACES_SHOWN} places are above." * (len(every) > len(rows))
    lines += [
        f"{count_of(len(every), 'experiment')}: {counts}.{subset} Each interval is 95%.",
        f"See `{'remeasured' if again else 'experiments'}` and `experiment_answers`, for "
        f"{'runs' if run_ids[1:] else 'run'} {', '.join(name[:12] for name in run_ids)}.",
    ]
    print(*map(printable, lines), sep="\n")


def _key(row: Row) -> tuple[str, int]:
    return row["run_id"], row["experiment_index"]


def _place(rows: Sequence[Row], outcome: str) -> list[str]:
    row = next((row for row in rows if not row["reason"]), rows[0])
    name, lead = (
        f"{row['name']}: " if row["name"] else "",
        shorten(row["lead_text"] or "", 50, keep_end=True),
    )
    trace = row["trace_id"].removeprefix("trace_")[:12]
    lines = [f"{name}{shorten(row['query'], 70)} (trace {trace}, token {row['token_start']})"]
    if row["edit"] and not row["reason"]:
        lines.append(f"  original  {lead}«{_ends(row['before_text'])}»")
        lines.append(f"  edited    {lead}«{_ends(row['after_text'])}»")
    else:
        lines.append(f"  {lead}«{_ends(row['after_text'] or row['label'])}»")
    followed = f"answer {row['canonical_answer']}" if row["canonical_answer"] else outcome
    found = (
        ""
        if row.get("found_delta") is None
        else (", found at {found_delta:+.2f} [{found_low:+.2f}, {found_high:+.2f}]".format_map(row))
    )
    return lines + [f"  P({followed}), with {row['samples']} rollouts a side{found}:"] * (
        not row["reason"]
    )


def _result(row: Row, said: Mapping[Any, Sequence[Row]], *, is_named: bool) -> list[str]:
    name = f"{row['condition']}: " * is_named
    if row["reason"]:
        return [f"    {name}not measured, as {row['reason']}"]
    scale = "answer" if row["canonical_answer"] else "prob"
    before, after, delta = (row[f"{scale}_{part}"] for part in ("before", "after", "delta"))
    lines = [
        f"    {name}{before:.2f} → {after:.2f}, {delta:+.2f} [{row['delta_low']:+.2f}, "
        f"{row['delta_high']:+.2f}]: {_VERDICTS[row['verdict']]}"
    ]
    if not row["edit"]:
        has_changed = row["change"] is not None and (
            row["change_low"] > 0 or row["change_high"] < 0
        )
        lines[0] += ", which differs from what was found" * has_changed
        return [*lines, _VISITS.format_map(row)]
    for side, version in (("before", "original"), ("after", "edited")):
        own = said[*_key(row), side]
        if any(answer["answer"] is not None for answer in own):
            listed = ", ".join(map(_answer, own[:_ANSWERS_SHOWN]))
            lines.append(
                f"      answers, {version:8} {listed}{', …' * (len(own) > _ANSWERS_SHOWN)}"
            )
    if max(row["forced_before"], row["forced_after"]) > 0:
        lines.append("      cut off: {forced_before:.0%} → {forced_after:.0%}".format_map(row))
    return lines


def _answer(row: Row) -> str:
    text = "none" if row["answer"] is None else f"«{shorten(row['answer'], 20)}»"
    return f"{text} {row['share']:.0%}"


def _ends(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:60]} … {text[-55:]}"
