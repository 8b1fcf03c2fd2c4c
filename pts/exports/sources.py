"""The run, model and grader behind each exported event, and the refusal to mix them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import combinations
from typing import Any, NamedTuple

from pts.errors import PtsError, brief
from pts.runners.run_graders import GraderId, graders_of, refuse_mixed_graders
from pts.schema.events import MEASURED, CausalReasoningEvent
from pts.store.run_index import ADDS_TO_SOURCE
from pts.store.runs import list_runs
from pts.store.warehouse import Warehouse

_REMEDY = "export one --run or file at a time"


class Source(NamedTuple):
    run_id: str | None
    model_id: str | None
    model_revision: str | None
    grader: str | None
    grader_version: str | None

    def known(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Sources:
    def __init__(self, warehouse: Warehouse | None) -> None:
        self._warehouse, self._graders = warehouse, cache(self._read_graders)

    def of(self, event: CausalReasoningEvent) -> Source:
        """An imported event has what its file said, which an import keeps in its metadata."""
        said = {k: v for k in Source._fields if isinstance(v := event.metadata.get(k), str)}
        own = event.run_id if event.origin_run_id is None else event.origin_run_id
        run_id = own or said.get("run_id")
        grader = self._graders(run_id).get(event.dataset_item_id or "")
        return Source(
            run_id,
            event.model_id,
            self._runs.get(run_id, {}).get("model_revision") or said.get("model_revision"),
            grader.name if grader else said.get("grader"),
            grader.version if grader else said.get("grader_version"),
        )

    def setting(self, run_id: str | None, name: str) -> Any:
        return self._runs.get(run_id, {}).get("settings", {}).get(name)

    def of_question(self, run_id: str, dataset_item_id: str) -> Source:
        run, grader = self._runs[run_id], self._graders(run_id).get(dataset_item_id)
        named = (grader.name, grader.version) if grader else (None, None)
        return Source(run_id, run["model_id"], run["model_revision"], *named)

    def unmixed(
        self, events: Iterable[CausalReasoningEvent], *, unless_one_run: bool
    ) -> Iterator[CausalReasoningEvent]:
        """Yield the events, and then raise if they were of several models or graders."""
        sources: dict[tuple[Source, bool], None] = {}
        holders = set()
        for event in events:
            holders.add(event.run_id)
            sources[self.of(event), event.event_type in MEASURED] = None
            yield event
        if not (unless_one_run and len(holders) == 1):
            self.refuse_mixed(list(sources))

    def refuse_mixed(self, sources: Sequence[tuple[Source, bool]]) -> None:
        """Each comes with whether a grader had a part in it."""
        _refuse_mixed_models(source for source, _ in sources)
        by_run: dict[str, set[GraderId]] = defaultdict(set)
        # A readout is the same under any grader.
        for source in (source for source, is_graded in sources if is_graded):
            graders = by_run[source.run_id or ""]
            graders.update(self._graders(source.run_id).values())
            if source.grader:
                graders.add(GraderId.named(source.grader, source.grader_version))
        refuse_mixed_graders(by_run, remedy=_REMEDY)

    @cached_property
    def _runs(self) -> dict[str | None, dict[str, Any]]:
        return {run["run_id"]: run for run in list_runs(self._warehouse)} if self._warehouse else {}

    def _read_graders(self, run_id: str | None) -> dict[str, GraderId]:
        run = self._runs.get(run_id)
        if run is None or self._warehouse is None:
            return {}
        if run["kind"] in ADDS_TO_SOURCE:
            return self._graders(run["source_run_id"])
        return graders_of(self._warehouse, run)


def _refuse_mixed_models(sources: Iterable[Source]) -> None:
    """Revisions tell models apart where both have one, and else names. An unnamed one passes."""
    named = (source for source in sources if source.model_id not in (None, "unknown"))
    models = dict.fromkeys((source.model_id, source.model_revision) for source in named)
    revised = {name for name, revision in models if revision}
    for pair in combinations(((n, r) for n, r in models if r or n not in revised), 2):
        names, revisions = zip(*pair, strict=True)
        if len(set(revisions if all(revisions) else names)) > 1:
            described = " and ".join(
                brief(name, 100) + (f" at {revision[:19]}" if revision else "")
                for name, revision in pair
            )
            raise PtsError(f"the models differ: {described}; {_REMEDY}, or pass --allow-mixed")
