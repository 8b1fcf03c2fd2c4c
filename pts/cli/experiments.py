"""`pts what-if`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pts.cli.experiment_report import print_experiments
from pts.cli.flags import with_flags
from pts.cli.options import Text, WarehouseOption, Whole, option
from pts.cli.progress import ProgressDisplay, shown
from pts.cli.terminal import note, say
from pts.errors import PtsError
from pts.runners.job_settings import WhatIfSettings
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.ingest.edits import Asking
    from pts.runners.experiments.choosing import Plan, StoredTraces

Texts = list[str] | None


@with_flags(WhatIfSettings)
def what_if(
    findings: Annotated[
        Texts, typer.Argument(help="Ids of findings or forks. [default: those of a run or trace]")
    ] = None,
    run: Annotated[Text, option("That run. [default: the last search]")] = None,
    trace: Annotated[Text, option("That trace, by the id that `pts show` prints.")] = None,
    max_findings: Annotated[
        Whole, option("So many of the strongest. [default: 1 for an edit, or else all]", min=1)
    ] = None,
    at: Annotated[Text, option("The place is this text of the trace, and not a finding.")] = None,
    occurrence: Annotated[Whole, option("Which one, from 1, if it is there twice.", min=1)] = None,
    tokens: Annotated[
        tuple[int, int] | None, option("The place is these tokens.", metavar="START END")
    ] = None,
    replace: Annotated[Text, option("Write this in its place.")] = None,
    insert: Annotated[Text, option("Write this before it.")] = None,
    insert_after: Annotated[Text, option("Write this after it.")] = None,
    delete: Annotated[bool, option("Leave it out.", "--delete")] = False,
    keep_through: Annotated[
        Text, option("Keep what follows the edit, through this text. [default: none of it]")
    ] = None,
    answer: Annotated[Text, option("Follow the chance of this answer, and not success.")] = None,
    edits: Annotated[Text, option("A file with a row for each edit, and these as columns.")] = None,
    models: Annotated[
        Texts, option("Another model; repeatable. [default: the run's]", "--model")
    ] = None,
    revisions: Annotated[
        Texts, option("A hub model's branch or commit; repeatable.", "--revision")
    ] = None,
    checkpoints: Annotated[Path | None, option("Each model in this folder, in order.")] = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Edit a stored trace, sample on from both versions, and give the difference.

    With no edit it measures findings again on the same text, under the model, sampler or prompt
    that you name. All else stays as in the trace's own run.

    \b
    Examples:
      pts what-if --trace 3f2a --at "9 - 8" --replace "9 + 8"
      pts what-if --insert-after "Wait, let me check that."
      pts what-if --edits edits.csv
      pts what-if --run 9c41 --temperature 1.0
      pts what-if --checkpoints trainer_output
    """
    from pts.ingest.edits import Asking
    from pts.runners.experiments.choosing import StoredTraces
    from pts.runners.jobs.what_if import WhatIf

    if "" in (replace, insert, insert_after):
        raise PtsError("an edit needs some text; to remove what is there, use --delete")
    asked = Asking.checked(
        **{"trace": trace, "at": at, "occurrence": occurrence, "answer": answer},
        **dict(zip(("token_start", "token_end"), tokens or (), strict=False)),
        **{"replace": replace, "insert": insert, "insert_after": insert_after, "delete": delete},
        keep_through=keep_through,
    )
    if sum(map(bool, (findings, asked.has_a_place, edits, max_findings))) > 1:
        raise PtsError("give one of finding ids, --at, --tokens, --edits and --max-findings")
    named: list[Text] = [*(models or ()), *_models_in(checkpoints)]
    commits: list[Text] = [*(revisions or ())]
    conditions = [
        WhatIfSettings.checked(**given, model=model, revision=revision)
        for model in named or [None]
        for revision in commits or [None]
    ]
    if conditions[1:] and conditions[0].base_url:
        raise PtsError("a server has one model under one name; measure each by its --served-model")
    warehouse = Warehouse.open(warehouse_path)
    stored = StoredTraces(warehouse, run)
    if edits:
        plans = _plans_in(edits, asked, stored)
    else:
        askings = [asked.model_copy(update={"finding": name}) for name in findings or ()]
        most = max_findings or (1 if asked.edit else None)
        askings = askings or ([asked] if asked.has_a_place else stored.findings_for(asked, most))
        plans = list(map(stored.plan, askings))
    run_ids = [shown(WhatIf(own, warehouse, ProgressDisplay(), plans)) for own in conditions]
    print_experiments(warehouse, list(dict.fromkeys(run_ids)))
    if len(run_ids) > 1 and not plans[0].edit:
        note("`pts plot --figure series` draws each finding's effect through them.")


def _plans_in(source: str, asked: "Asking", stored: "StoredTraces") -> list["Plan"]:
    """The flags fill in what a row leaves empty."""
    from pts.ingest.edits import read_edits

    plans = []
    for line, row in read_edits(source, say):
        try:
            own = asked.model_dump(exclude_defaults=True) | row.model_dump(exclude_defaults=True)
            plans.append(stored.plan(asked.checked(**own)))
        except PtsError as error:
            raise PtsError(f"{source}, line {line}: {error}") from error
    return plans


def _models_in(folder: Path | None) -> list[str]:
    """checkpoint-200 comes before checkpoint-1000."""
    found = [str(file.parent) for file in folder.glob("*/config.json")] if folder else []
    if folder and not found and (folder / "config.json").exists():
        return [str(folder)]
    if folder and not found:
        raise PtsError(
            f"no folder in {folder} holds a model's config.json; merge any adapters first"
        )
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
