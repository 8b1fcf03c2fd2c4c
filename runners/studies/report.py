"""`pts study report`: the frozen rule's verdict, from stored events alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pts import sql
from pts.errors import PtsError
from pts.runners.studies.comparison import Member, compare, few_clusters
from pts.runners.studies.fits import KINDS, find_fits, label_of
from pts.runners.studies.folder import Study, is_this_code
from pts.runners.studies.plan import SHIFT, Plan
from pts.runners.studies.shortcuts import SHORTCUTS
from pts.schema.scales import reaches
from pts.store.catalog import open_views
from pts.store.duck import Connection, fetch
from pts.store.runs import list_runs
from pts.store.warehouse import Warehouse

Row = dict[str, Any]

_JUDGED = (SHIFT, "accuracy")
_TABLES = {
    "fits": "select * exclude (study_id, run_status) from study_fits where run_id in (from chosen)",
    "means": "from study_means((select list(run_id) from chosen))",
    "checks": sql.query("study_check_means"),
}


def report(study: Study, warehouse: Warehouse, added: Sequence[tuple[str, str]] = ()) -> Row:
    """`added` are further pairs of conditions to compare."""
    study.plan.check_names(*(name for pair in added for name in pair))
    own = {fit.run_id(kind) for *_, fit in find_fits(study) if fit for kind in KINDS}
    runs = [run for run in list_runs(warehouse) if run["run_id"] in own]
    return _judge(study.plan, runs, warehouse, added) | {"features": study.features_record()}


def report_of_runs(runs: Sequence[Row], warehouse: Warehouse) -> Row:
    """The same from one study's runs, which hold its plan. Its folder is not checked."""
    settings = runs[0]["settings"]
    found = _judge(Plan.model_validate(settings["plan"]), runs, warehouse, ())
    if not is_this_code(settings["frozen_code"]):
        found["warnings"].append(
            "the study's code has changed since it was frozen, so this is not the frozen verdict; "
            f"pts at {runs[0]['code_revision']} gives that"
        )
    return found


def _judge(
    plan: Plan, runs: Sequence[Row], warehouse: Warehouse, added: Sequence[tuple[str, str]]
) -> Row:
    groups, run_ids = _stored_fits(plan, runs, warehouse)
    frozen = runs[0]["settings"]
    with open_views(warehouse, ["study_verdict", "study_checks"], run_ids) as connection:
        tables = _tables(connection, plan, run_ids)
        (rivals,) = fetch(connection, "from study_rivals(?)", run_ids)
    shift = {row["condition"]: row for row in tables["means"] if row["split"] == SHIFT}
    candidate, control = rivals["candidate"], rivals["control"]
    shortcut = max(SHORTCUTS, key=lambda name: round(shift[name]["accuracy"], 9))
    planned = [(control, candidate), *plan.comparisons]
    differences = {
        (first, second): compare(
            warehouse,
            groups[first],
            groups[second],
            draws=plan.bootstrap_draws,
            seed=plan.bootstrap_seed,
        )
        for first, second in dict.fromkeys([*planned, (shortcut, candidate), *added])
    }
    gain = next(d for d in differences[control, candidate] if (d.split, d.metric) == _JUDGED)
    with open_views(warehouse, ["study_verdict"], run_ids) as connection:
        criteria = fetch(connection, "from study_verdict(?, ?::double)", run_ids, gain.low)
    verdicts = {criterion.pop("verdict") for criterion in criteria}
    for count in (c for c in criteria if c["criterion"].endswith("_wins")):
        count |= {"limit": int(count["limit"]), "value": int(count["value"])}
    return {
        "name": plan.name,
        "study_id": frozen["study_id"],
        "frozen_at": frozen["frozen_at"],
        "verdict": verdicts.pop() if verdicts else "eligible_for_confirmation",
        "candidate": candidate,
        "control": control,
        "criteria": criteria,
        "warnings": [
            *frozen["warnings"],
            *_cautions(shift, shortcut, candidate),
            *few_clusters(differences[control, candidate]),
        ],
        "comparisons": [
            {
                "first_condition": first,
                "second_condition": second,
                "post_hoc": {(first, second), (second, first)}.isdisjoint(planned),
                **found.to_dict(),
            }
            for (first, second), all_found in differences.items()
            for found in all_found
        ],
        **tables,
    }


def _stored_fits(
    plan: Plan, runs: Sequence[Row], warehouse: Warehouse
) -> tuple[dict[str, list[Member]], list[str]]:
    complete: dict[tuple[str, int | None, str], list[str]] = defaultdict(list)
    for run in runs:
        if run["status"] == "complete":
            complete[run["settings"]["condition"], run["seed"], run["kind"]].append(run["run_id"])
    groups: dict[str, list[Member]] = {}
    run_ids, missing = [], []
    for condition, seed in plan.fits:
        fits, checks = (complete[condition, seed, kind] for kind in KINDS)
        if len(fits) > 1:
            raise PtsError(
                f"{label_of(condition, seed)} was fitted {len(fits)} times, with other weights; "
                "`pts study report` on a study's folder judges that folder's fits"
            )
        if fits and checks:
            groups.setdefault(condition, []).append(Member(fits[0], None, seed))
            run_ids += fits + checks
        else:
            missing.append(label_of(condition, seed))
    if missing:
        raise PtsError(
            f"the report needs every fit, and {warehouse.path} lacks {len(missing)} of "
            f"{len(plan.fits)}, such as {missing[0]}; run `pts study train`"
        )
    return groups, run_ids


def _tables(connection: Connection, plan: Plan, run_ids: Sequence[str]) -> dict[str, list[Row]]:
    connection.execute("create temp table chosen as select unnest(?) as run_id", [run_ids])
    tables = {name: fetch(connection, query) for name, query in _TABLES.items()}
    order, parts = [*plan.conditions, *SHORTCUTS], [None, *plan.parts]
    roles = dict.fromkeys(plan.candidates, "candidate") | dict.fromkeys(plan.controls, "control")
    planned = {*plan.conditions, *roles}.union(*plan.comparisons)
    for rows in tables.values():
        rows.sort(
            key=lambda r: (parts.index(r.get("split")), order.index(r["condition"]), r.get("seed"))
        )
        for row in rows:
            name = row["condition"]
            row["role"], row["post_hoc"] = roles.get(name), name not in planned
    return tables


def _cautions(shift: Mapping[str, Row], name: str, candidate: str) -> Iterator[str]:
    theirs, ours = shift[name]["accuracy"], shift[candidate]["accuracy"]
    if reaches(theirs, ours):
        yield (
            f"{name}, which reads one word and no world, scores {theirs:.2%} on {SHIFT}, "
            f"against {ours:.2%} for {candidate}"
        )
