"""`pts probe` and `pts attention`: a stored run's traces, read with the model again."""

from typing import Annotated, Any

import typer

from pts.cli.flags import with_flags
from pts.cli.inside_report import print_attention, print_probe
from pts.cli.options import Text, WarehouseOption
from pts.cli.progress import ProgressDisplay, shown
from pts.runners.job_settings import AttentionSettings, ProbeSettings
from pts.store.runs import last_run_with
from pts.store.warehouse import Warehouse

SearchArgument = Annotated[
    Text, typer.Argument(help="A search. [default: the last, or its regrade]")
]


@with_flags(ProbeSettings)
def probe(run: SearchArgument = None, warehouse_path: WarehouseOption = None, **given: Any) -> None:
    """Track each trace's answers through the layers, and test its states against its outcome.

    It contrasts right with wrong traces, and fits a linear probe to the measured curves.

    \b
    Examples:
      pts probe
      pts probe 3f2a --track wait --workspace-layers 8 16 24
    """
    settings, warehouse = ProbeSettings.checked(**given), Warehouse.open(warehouse_path)
    name = run or last_run_with(warehouse, ["traces", "searches"], "traces")

    from pts.runners.jobs.probe import ProbeTraces

    print_probe(warehouse, shown(ProbeTraces(settings, warehouse, ProgressDisplay(), name)))


@with_flags(AttentionSettings)
def attention(
    run: SearchArgument = None, warehouse_path: WarehouseOption = None, **given: Any
) -> None:
    """Measure attention between a trace's sentences: the suppression matrix, and receiver heads.

    \b
    Examples:
      pts attention
      pts attention 3f2a --trace 9c41
    """
    settings, warehouse = AttentionSettings.checked(**given), Warehouse.open(warehouse_path)
    name = run or last_run_with(warehouse, ["traces", "searches"], "traces")

    from pts.runners.jobs.attention import Attention

    print_attention(warehouse, shown(Attention(settings, warehouse, ProgressDisplay(), name)))
