"""`pts link`: links among the events of some runs, or of all, as a new run."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pts.errors import PtsError
from pts.runners.backend import Run
from pts.runners.job import Description, Job
from pts.runners.links.linking import LINK_VERSION, append_links
from pts.runners.links.nodes import stored_nodes
from pts.runners.observer import Observer
from pts.runners.settings import LinkSettings
from pts.schema.ids import digest
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse


class Link(Job[LinkSettings, None]):
    kind, version, settings_type, units = "link", LINK_VERSION, LinkSettings, ()

    def __init__(
        self,
        settings: LinkSettings,
        warehouse: Warehouse,
        observer: Observer,
        runs: list[str] | None,
    ) -> None:
        super().__init__(settings, warehouse, observer)
        self._runs, self._nodes = runs, stored_nodes(warehouse, runs)
        if not any(node.granularity != "latent" for node in self._nodes):
            raise PtsError("there are no pivotal tokens or thought anchors to link to")

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        return cls(LinkSettings.taken_from(values), warehouse, observer, values.get("runs"))

    def describe(self, runs: Sequence[Run]) -> Description:
        data_hash = digest([node.event_id for node in self._nodes])
        fields = {"source_run_id": self._runs[0] if self._runs else None, "data_hash": data_hash}
        return Description({}, fields, {"runs": self._runs})

    def stages(self, run: RunWriter) -> Iterator[Sequence[None]]:
        append_links(run, self._nodes, self.settings)
        return iter(())
