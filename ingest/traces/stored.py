"""The traces of a run in the warehouse."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pts.ingest.entries import Entry
from pts.ingest.named_records import Record
from pts.ingest.questions import Rendered
from pts.ingest.traces.given import Exchange, Format, Response
from pts.schema.records import QuestionRecord, Trace
from pts.store.runs import run_records
from pts.store.warehouse import Warehouse


def traces_of(warehouse: Warehouse, run: Mapping[str, Any]) -> Iterator[Entry]:
    run_id = run["source_run_id"] if run["kind"] == "regrade" else run["run_id"]
    questions = {q.question_index: q for q in run_records(warehouse, run_id, QuestionRecord)}
    traces = run_records(warehouse, run_id, Trace)
    traces.sort(key=lambda trace: (trace.question_index, trace.generation_index))
    for number, trace in enumerate(traces, start=1):
        record = {"trace": trace, "question": questions[trace.question_index]}
        yield Entry(number, record, json.dumps({"trace_id": trace.trace_id}))


def _read(record: Record) -> Exchange:
    trace, question = record["trace"], record["question"]
    cuts = [start - trace.prompt_length for start in trace.step_starts or ()]
    steps = map(trace.text_between, cuts, [*cuts[1:], trace.response_length])
    response = Response(
        trace.text_between(0, trace.response_length),
        steps=tuple(steps),
        token_ids=trace.generated_ids,
        is_cut=trace.finish_reason == "length",
    )
    messages = [*(question.history or ()), {"role": "user", "content": question.query}]
    own = {"trace_id": trace.trace_id, "trace_success": trace.success, "trace_answer": trace.answer}
    return Exchange(
        {"question": messages, "answer": list(question.answers)},
        [response],
        {"id": trace.source_id or trace.trace_id, **(trace.source_fields or {}), **own},
        Rendered(trace.text[: trace.token_offsets[0]], trace.token_ids[: trace.prompt_length]),
        question.stops or (),
    )


FORMAT = Format("a run's traces", _read)
