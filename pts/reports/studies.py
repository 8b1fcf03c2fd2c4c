"""A study's page: each seed's result, and the verdict as `pts study report` gives it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pts.errors import PtsError
from pts.reports.exhibits import OF_A_STUDY, Exhibit
from pts.reports.queries import Row
from pts.runners.studies.report import report_of_runs
from pts.store.duck import Connection
from pts.store.warehouse import Warehouse

_VERDICTS = {
    "eligible_for_confirmation": "Eligible for confirmation",
    "stop_before_confirmation": "Stop before confirmation",
}

_CRITERIA = {
    "min_shift_accuracy_gain": ("The gain in accuracy on dev_shift", "at least"),
    "min_shift_four_group_gain": ("The gain in four-group accuracy on dev_shift", "at least"),
    "max_in_accuracy_loss": ("The loss of accuracy on dev_in", "at most"),
    "max_shift_nll_increase": ("The rise in NLL on dev_shift", "at most"),
    "min_paired_seed_wins": ("The number of seeds that it won on dev_shift", "at least"),
    "min_world_bootstrap_lower_bound": ("The low end of the gain's 95% interval", "above"),
    "max_head_mac_ratio": ("The ratio of its head's arithmetic to the control's", "at most"),
}


@dataclass(frozen=True)
class StudyPage:
    study_id: str
    name: str
    verdict: str
    reasons: list[str]
    """How many criteria were met, and then each that was not."""
    warnings: list[str]
    exhibits: list[Exhibit]


def study_page(runs: Sequence[Row], warehouse: Warehouse, connection: Connection) -> StudyPage:
    study_id, name = runs[0]["settings"]["study_id"], runs[0]["settings"]["plan"]["name"]
    within = {"study_id": [study_id]}
    figures = [exhibit for kind in OF_A_STUDY for exhibit in kind.exhibits(connection, within)]
    try:
        found = report_of_runs(runs, warehouse)
    except PtsError as error:
        return StudyPage(study_id, name, "No verdict", [], [str(error)], figures)

    def table(key: str, title: str, caption: str) -> Exhibit:
        rows = [{k: v for k, v in row.items() if k != "pairs"} for row in found[key]]
        return Exhibit(name=key, title=title, caption=caption, rows=rows)

    criteria = table(
        "criteria",
        "The frozen rule",
        "The strongest candidate, {candidate}, against the strongest control, {control}. Every "
        "criterion must be met.".format_map(found),
    )
    tables = [
        table(
            "comparisons",
            "Paired differences",
            "The second minus the first. The 95% intervals resample worlds, and leave out seeds "
            "and selection.",
        ),
        table("means", "Means over seeds", "From the study_fits view."),
        table("checks", "When the facts change", "Means over seeds, from the study_checks view."),
    ]
    verdict = _VERDICTS[found["verdict"]]
    exhibits = [criteria, *figures, *tables]
    return StudyPage(study_id, name, verdict, reasons_for(found), found["warnings"], exhibits)


def reasons_for(found: Row) -> list[str]:
    total, failed = len(found["criteria"]), [row for row in found["criteria"] if not row["met"]]
    if not total:
        return ["The plan sets no criterion."]
    rivals = "Against {control}, {candidate}".format_map(found)
    if not failed:
        return [f"{rivals} met every criterion of the frozen rule."]
    return [f"{rivals} failed {len(failed)} of {total} frozen criteria.", *map(_failure, failed)]


def _failure(row: Row) -> str:
    measure, needed = _CRITERIA[row["criterion"]]
    value, limit = row["value"], row["limit"]
    if value is None:
        return f"{measure} could not be measured."
    # With as many digits as it takes to tell a near miss from its limit.
    digits = next((n for n in range(3, 10) if f"{value:.{n}g}" != f"{limit:.{n}g}"), 3)
    return f"{measure} was {value:.{digits}g}, and had to be {needed} {limit:g}."
