"""`pts export` as methods. Keywords are its flags, with `model_name` for --model."""

import logging
from pathlib import Path
from typing import Any

from pts.collection.event_storage import EventStorage, warehouse_of
from pts.compat.oracles import as_grader
from pts.compat.searchers import BasePTSSearcher
from pts.exports.export import describe_left_out, export_events
from pts.exports.settings import Export
from pts.ingest.questions import Question
from pts.runners.grading.types import Grader
from pts.runners.observer import Logged
from pts.runners.settings import SamplingSettings
from pts.store.warehouse import PathLike

_LOG = logging.getLogger("pts")
_RENAMED = {
    "model_name": "model",
    "min_score": "min_readout_score",
    "balance_positive_negative": "balance",
    "dataset_name": "dataset",
}


class EventExporter:
    """Each method returns the number of records. An empty export raises, and says why."""

    def __init__(
        self, storage: EventStorage | None = None, searcher: BasePTSSearcher | None = None
    ) -> None:
        self.storage = EventStorage() if storage is None else storage
        self.searcher = searcher

    def export_causal_events(self, output_path: PathLike, **options: Any) -> int:
        return self._export("causal_events", output_path, options)

    def export_metatokens(self, output_path: PathLike, **options: Any) -> int:
        return self._export("metatokens", output_path, options)

    def export_pivotal_tokens(self, output_path: PathLike, **options: Any) -> int:
        return self._export("pivotal_tokens", output_path, options)

    def export_thought_anchors(self, output_path: PathLike, **options: Any) -> int:
        return self._export("thought_anchors", output_path, options)

    def export_dpo(self, output_path: PathLike, **options: Any) -> int:
        """`oracle` may also be an oracle object, for pivots that have no run in a warehouse."""
        return self._export("dpo", output_path, options)

    def export_steering(self, output_path: PathLike, **options: Any) -> int:
        return self._export("steering", output_path, options)

    export_reasoning_patterns = export_steering_vectors = export_steering

    def _export(self, form: str, output_path: PathLike, options: dict[str, Any]) -> int:
        options = {_RENAMED.get(k, k): v for k, v in options.items() if v is not None}
        oracle = None if isinstance(options.get("oracle"), str) else options.pop("oracle", None)
        model = None
        if (searcher := self.searcher) is not None:
            oracle = searcher.oracle if oracle is None and "dataset" not in options else oracle
            model = searcher._language_model if "model" not in options else None
            inherited = {*SamplingSettings.model_fields, "num_samples", "batch_size"}
            own = searcher._settings().model_dump(include=inherited, exclude_defaults=True)
            options = own | options if form == "dpo" else options
        job = Export.from_options(Path(output_path), format=form, **options)
        job.warehouse = job.keeper = warehouse_of(self.storage)
        job.model, job.observer = model, Logged()

        def grader_of(query: str) -> tuple[Question, Grader] | None:
            grader = as_grader(oracle, query, is_stored=job.keeper is not None)
            return (Question("", query), grader) if grader else None

        job.grader_of = None if oracle is None else grader_of
        count = export_events(self.storage, job)
        if job.left_out:
            _LOG.info("%s", describe_left_out(job))
        return count


class TokenExporter(EventExporter):
    def __init__(
        self, token_storage: EventStorage | None = None, searcher: BasePTSSearcher | None = None
    ) -> None:
        super().__init__(token_storage, searcher)
        self.token_storage = self.storage

    export_dpo_dataset = EventExporter.export_dpo
