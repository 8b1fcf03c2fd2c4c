"""`pts attention`: the suppression matrix and each head's vertical scores, for a run's traces."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from pts.errors import PtsError, brief
from pts.runners.attention.measures import AttentionReader
from pts.runners.backend import Run
from pts.runners.experiments.choosing import traces_starting
from pts.runners.job import Description, Task
from pts.runners.job_settings import AttentionSettings
from pts.runners.models.loading import explain_out_of_memory
from pts.runners.observer import Observer
from pts.runners.search.sentences import sentence_spans
from pts.runners.searched import TraceJob, distinct
from pts.schema.ids import digest
from pts.schema.inside import HeadScores, Suppression
from pts.schema.records import Trace
from pts.store.warehouse import Warehouse
from pts.text import count_of


class Attention(TraceJob[AttentionSettings, Trace]):
    kind, settings_type, unit_name = "attention", AttentionSettings, "traces"

    def __init__(
        self, settings: AttentionSettings, warehouse: Warehouse, observer: Observer, name: str
    ) -> None:
        super().__init__(settings, warehouse, observer, name)
        searched = (self.traces(question) for question in self.questions)
        in_turn = zip_longest(*(own if settings.trace else distinct(own) for own in searched))
        traces = [own.trace for row in in_turn for own in row if own]
        named = {name: _named(traces, name) for name in settings.trace}
        usable = [
            t
            for t in {t.trace_id: t for t in named.values() or traces}.values()
            if sentence_spans(t)[1:]
        ]
        if not usable:
            raise PtsError("no trace has the two sentences that attention between them takes")
        self.units = usable[: settings.max_traces]
        if len(usable) > len(self.units):
            observer.warn(
                f"Reading {len(self.units)} of {count_of(len(usable), 'trace')}; see --max-traces."
            )

    def load(self) -> None:
        super().load()
        self._reader = AttentionReader(self.model)

    def describe(self, runs: Sequence[Run]) -> Description:
        data_hash = digest([trace.trace_id for trace in self.units])
        return super().describe(runs) | Description({}, {"data_hash": data_hash})

    def work(self, task: Task[Trace]) -> Iterator[Suppression | HeadScores]:
        trace, run_id = task.unit, self.run.run_id
        spans = [
            (trace.prompt_length + a, trace.prompt_length + b) for a, b in sentence_spans(trace)
        ]
        with explain_out_of_memory():
            vertical, suppressed = self._reader.read(trace.token_ids[: spans[-1][1]], spans)
        for index, (start, end) in enumerate(spans):
            yield Suppression(
                run_id=run_id,
                trace_id=trace.trace_id,
                sentence_index=index,
                token_start=start,
                token_end=end,
                log_kls=tuple(suppressed[index].tolist()) if index < len(suppressed) else (),
            )
        for layer, heads in enumerate(vertical.tolist() if vertical.numel() else ()):
            for head, scores in enumerate(heads):
                yield HeadScores(
                    run_id=run_id,
                    trace_id=trace.trace_id,
                    layer=layer,
                    head=head,
                    scores=tuple(scores),
                )


def _named(traces: Sequence[Trace], name: str) -> Trace:
    own = [trace for trace in traces if trace.source_id == name]
    ids, has_own = sorted(t.trace_id for t in traces), any(t.source_id for t in traces)
    starting = traces_starting(ids, name, has_own_ids=has_own)
    own = own or [trace for trace in traces if trace.trace_id in starting]
    if len(own) != 1:
        raise PtsError(
            f"{len(own)} traces of that run match {brief(name)}; `pts show` prints their ids"
        )
    return own[0]
