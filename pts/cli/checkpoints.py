"""`pts snapshot` and `pts status`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli.flags import with_flags
from pts.cli.options import (
    Text,
    option,
)
from pts.errors import PtsError
from pts.runners.settings import BackendSettings, HubSplit
from pts.text import json_text

_OF_THE_BASE_AND_THE_DATA = ("base_model", "revision", "trust_remote_code", "config", "split")
_CHECKPOINT = "A checkpoint folder, or a weights file."


@with_flags(BackendSettings, HubSplit, only=_OF_THE_BASE_AND_THE_DATA)
def snapshot(
    source: Annotated[Path, typer.Argument(help=_CHECKPOINT)],
    target: Annotated[Path, typer.Argument(help="Where the copy goes. It must not exist.")],
    dataset: Annotated[Text, option("Let the copy be run only on this data, as it is now.")] = None,
    settle: Annotated[
        float, typer.Option(help="Seconds for which the source must not change.", min=0, max=3600)
    ] = 2,
    min_free_gb: Annotated[float, typer.Option(help="Disk space to leave free.", min=0)] = 1,
    **given: Any,
) -> None:
    """Copy a checkpoint from under a live trainer, whole or not at all, and print its status.

    The copy records its hashes, which are checked whenever it is loaded.

    \b
    Examples:
      pts snapshot runs/latest snapshots/step-400 --dataset held_out.jsonl
      pts snapshot runs/best.pt snapshots/best.pt --base-model distilbert/distilgpt2
    """
    from pts.runners.checkpoints import snapshot as snapshots
    from pts.runners.checkpoints.record import RecordedData

    own, hub = BackendSettings.taken_from(given), HubSplit.taken_from(given)
    if hub.model_fields_set and not dataset:
        raise PtsError("--config and --split describe a --dataset; give that too")
    if own.revision and not own.base_model:
        raise PtsError("--revision is that of a --base-model; give that too")
    base = None
    if own.base_model:
        from pts.runners.models.loading import describe_base

        base = describe_base(
            own.base_model, revision=own.revision, trust_remote_code=own.trust_remote_code
        )
    snapshots.snapshot(
        source,
        target,
        data=RecordedData.of(dataset, hub.config, hub.split) if dataset else None,
        base=base,
        settle_seconds=settle,
        min_free_bytes=min_free_gb * 1e9,
    )
    status(target)


def status(checkpoint: Annotated[Path, typer.Argument(help=_CHECKPOINT)]) -> None:
    """Print JSON whose status is ready, checkpoint_incomplete or checkpoint_changed.

    \b
    Example:
      pts status runs/latest
    """
    from pts.runners.checkpoints import snapshot as snapshots

    print(json_text(snapshots.status(checkpoint), indent=2))
