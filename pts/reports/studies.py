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


@dataclass(frozen=True)
class StudyPage:
    study_id: str
    name: str
    verdict: str
    warnings: list[str]
    exhibits: list[Exhibit]


def study_page(runs: Sequence[Row], warehouse: Warehouse, connection: Connection) -> StudyPage:
    study_id, name = runs[0]["settings"]["study_id"], runs[0]["settings"]["plan"]["name"]
    within = {"study_id": [study_id]}
    figures = [exhibit for kind in OF_A_STUDY for exhibit in kind.exhibits(connection, within)]
    try:
        found = report_of_runs(runs, warehouse)
    except PtsError as error:
        return StudyPage(study_id, name, "No verdict", [str(error)], figures)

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
    return StudyPage(study_id, name, verdict, found["warnings"], [criteria, *figures, *tables])
