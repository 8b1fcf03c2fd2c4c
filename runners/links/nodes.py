"""The little that linking needs of an event, from an event or straight from the warehouse."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pts import sql
from pts.schema.events import EVENT_LATENT, MEASURED, CausalReasoningEvent
from pts.store.catalog import open_views
from pts.store.warehouse import Warehouse


class Node(NamedTuple):
    event_id: str
    granularity: str
    run_id: str | None
    """The run that measured it, as far as that is known."""
    model_id: str | None
    query: str | None
    trace_id: str | None
    position: int | None
    token_start: int | None
    token_end: int | None
    label: str
    category: str | None
    layer: int | None
    readout_method: str | None
    source_event_id: str | None
    """For a latent event at an offset, which needs no query or text of its own."""
    readout_surprise: float | None
    is_shared: bool | None
    text_end: int | None
    text: str
    """Its context, or the whole of its trace."""

    @classmethod
    def of(cls, event: CausalReasoningEvent) -> "Node":
        source = event.metadata.get("source_event_id")
        fields: dict[str, Any] = {name: getattr(event, name, None) for name in cls._fields}
        fields["run_id"], fields["text"] = event.origin_run_id or event.run_id, event.context
        fields["source_event_id"] = source if isinstance(source, str) else None
        return cls(**fields)

    @property
    def context(self) -> str:
        return self.text[: self.text_end]

    @property
    def is_offset(self) -> bool:
        return self.granularity == "latent" and self.position is not None and self.position < 0


def stored_nodes(warehouse: Warehouse, run_ids: Sequence[str] | None) -> list[Node]:
    """Return the findings, forks and latent events of these runs, or of all, as stored."""
    tables = (*MEASURED, EVENT_LATENT, "memberships", "traces")
    with open_views(warehouse, [f"stored.{t}" for t in tables], run_ids) as connection:
        rows = connection.execute(sql.query("link_nodes"), [run_ids]).fetchall()
        query = "select trace_id, text from stored.traces where trace_id in (from unnest(?))"
        wanted = list({row[5] or "" for row in rows if row[-1] is None}) or [""]
        texts = dict(connection.execute(query, [wanted]).fetchall())
    return [Node._make(r if r[-1] is not None else (*r[:-1], texts.get(r[5], ""))) for r in rows]
