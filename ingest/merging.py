"""`pts import` of a warehouse: its runs, whole and with their ids, in one commit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc

from pts.errors import PtsError
from pts.ingest.import_batch import differences
from pts.schema.arrivals import conflict
from pts.schema.batches import RecordBatch
from pts.schema.records import Membership
from pts.schema.tables import TABLES
from pts.store.comparison import compare_run
from pts.store.copying import Part, copy_runs
from pts.store.labels import label_run
from pts.store.run_index import BRINGS_EVENTS, Label, run_index
from pts.store.runs import list_runs, run_rows
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

_SAME_RECORD = {"memberships": ("event_id", "fields"), "rejects": ("reason", "raw")}


@dataclass
class Merged:
    added: int = 0
    present: int = 0
    notes: list[str] = field(default_factory=list)


def merge(source: Warehouse, writer: Writer) -> Merged:
    """Leave out what either side has retracted. A run begun on both gets the rows of both."""
    target, theirs = writer.warehouse, run_index(source)
    if source.path.resolve() == target.path.resolve():
        raise PtsError(f"{source.path} is the warehouse itself; name another with --warehouse")
    with writer.transaction():
        ours, merged = run_index(target), Merged()
        here = {run["run_id"]: run for run in list_runs(target)}
        wanted = []
        for run in list_runs(source):
            run_id = run["run_id"]
            if run_id in ours.retracted:
                merged.notes.append(f"Run {run_id[:12]} is retracted here, and stays so.")
            elif not _is_whole_here(run, here.get(run_id), source, target):
                wanted.append(run_id)
        if theirs.retracted:
            merged.notes.append(f"Left out, as retracted there: {len(theirs.retracted)}.")
        merged.added = len(copy_runs(source, wanted, writer, _Sieve(source, writer).sift))
        merged.present = len(theirs.read_with(None)) - merged.added
        for run_id in theirs.labels.keys() - theirs.retracted - ours.retracted:
            merged.notes += _take_label(writer, run_id, theirs.label(run_id))
    return merged


def _take_label(writer: Writer, run_id: str, theirs: Label) -> list[str]:
    """Tags add up. A name that is given here stays."""
    own = run_index(writer.warehouse).label(run_id).name
    try:
        label_run(writer, run_id, name=None if own else theirs.name, tags=theirs.tags)
    except PtsError:
        label_run(writer, run_id, tags=theirs.tags)
        return [f"Run {run_id[:12]} loses its name {theirs.name}, which is taken."]
    is_renamed = own and theirs.name not in (None, own)
    return [f"Run {run_id[:12]} is {theirs.name} there, and stays {own}."] if is_renamed else []


def _is_whole_here(
    run: dict[str, str], own: dict[str, str] | None, source: Warehouse, target: Warehouse
) -> bool:
    if not own or own["status"] != "complete" or run["kind"] == "append":
        return False
    if run["status"] != "complete" or run["kind"] == "import":  # whose id is of its content
        return True
    if difference := compare_run(target, source, run["run_id"]).difference:
        raise PtsError(_differs(run["run_id"], difference))
    return True


def _differs(run_id: str, difference: str) -> str:
    return (
        f"run {run_id[:12]} is in both warehouses, with other results: {difference}. Nothing was "
        f"merged; leave it out of a copy with `pts compact --drop {run_id[:12]}`"
    )


class _Sieve:
    """Decides against what was committed before the merge, so that it answers the same twice."""

    def __init__(self, source: Warehouse, writer: Writer) -> None:
        self._writer, self._theirs, self._ours = (
            writer,
            run_index(source),
            run_index(writer.warehouse),
        )
        ends = (s.units[1] for i in (self._theirs, self._ours) for s in i.segments if s.units)
        self._record_indices = count(max(ends, default=0) + 1)

    def sift(self, part: Part) -> Iterator[Part]:
        is_begun = part.run_id in self._ours.origins
        is_append = self._theirs.origins[part.run_id].kind == "append"
        if part.table == "run_labels" or (part.table == "runs" and is_begun and is_append):
            return
        if "event_type" in TABLES[part.table].columns:
            yield from self._events(part)
        elif is_begun and is_append:
            yield from self._numbered_anew(part)
        elif is_begun:
            try:
                new = self._writer.unstored(TABLES[part.table], part.run_id, part.rows, part.units)
            except PtsError as error:
                raise PtsError(_differs(part.run_id, str(error).partition(";")[0])) from error
            yield part._replace(rows=new)
        else:
            yield part

    def _events(self, part: Part) -> Iterator[Part]:
        """An event is stored once, so an import's that is known here becomes a membership."""
        stored = self._writer.stored_events(part.rows["event_id"].to_pylist(), staged=False)
        known = {row["event_id"]: row for table in stored for row in table.to_pylist()}
        is_known = pc.is_in(part.rows["event_id"], pa.array(list(known), pa.string()))
        yield part._replace(rows=part.rows.filter(pc.invert(is_known)))
        arrivals = RecordBatch(part.run_id)
        for row in part.rows.filter(is_known).to_pylist():
            first = known[row["event_id"]]
            is_own, holder = first["run_id"] == part.run_id, first["run_id"][:12]
            if problem := conflict(first, row):
                raise PtsError(
                    _differs(part.run_id, problem)
                    if is_own
                    else f"run {part.run_id[:12]} and {holder} differ: {problem}; retract one"
                )
            if not is_own and self._theirs.origins[part.run_id].kind not in BRINGS_EVENTS:
                raise PtsError(
                    f"the events of run {part.run_id[:12]} were already imported, as run {holder}; "
                    f"set that aside with `pts runs {holder} --retract`, and merge again"
                )
            if (fields := differences(first, row)) or not is_own:
                arrival = Membership(
                    run_id=part.run_id, record_index=0, event_id=row["event_id"], fields=fields
                )
                arrivals.add(arrival, order=row["sequence"])
        for table, rows in arrivals.tables().items():
            yield from self._numbered_anew(Part(table, part.run_id, rows, None))

    def _numbered_anew(self, part: Part) -> Iterator[Part]:
        """Records that have no place in one file are told apart by what they hold."""
        names = _SAME_RECORD[part.table]
        stored = run_rows(self._writer.warehouse, part.run_id, part.table, ", ".join(names))
        seen = {tuple(row.values()) for row in stored}
        rows = part.rows.filter(
            [tuple(r.values()) not in seen for r in part.rows.select(names).to_pylist()]
        )
        if indices := [next(self._record_indices) for _ in range(len(rows))]:
            place = rows.schema.get_field_index("record_index")
            rows = rows.set_column(place, "record_index", pa.array(indices, pa.int64()))
            yield part._replace(rows=rows, units=(indices[0], indices[-1]))
