"""Stepwise supervision: each step of a trace, labelled by the fitted chance of success after it."""

from collections.abc import Iterator, Sequence
from typing import Any

from pts.errors import PtsError
from pts.exports.settings import Export
from pts.exports.shapes import Record
from pts.exports.sources import Source
from pts.runners.backend import Run
from pts.runners.search.sentences import sentence_spans
from pts.runners.searched import traces_of
from pts.schema.ids import digest
from pts.schema.records import QuestionRecord, SuccessCurve, Trace
from pts.schema.scales import reaches
from pts.store.runs import run_records


def labelled_steps(
    trace: Trace, curve: SuccessCurve, *, threshold: float, by_token: bool = False
) -> Record:
    """The token that ended the trace is in no step."""
    spans = [(at, at + 1) for at in range(trace.response_length)]
    spans = spans if by_token else sentence_spans(trace)
    # A curve is stored in float32, whose later digits are noise.
    values, lows, highs = (
        [round(line[end], 6) for _, end in spans] for line in (curve.probs, curve.lows, curve.highs)
    )
    return {
        "prompt": trace.text[: trace.token_offsets[0]],
        "completions": [trace.text_between(*span) for span in spans],
        "labels": [reaches(value, threshold) for value in values],
        "values": values,
        "value_lows": lows,
        "value_highs": highs,
        "prompt_ids": list(trace.token_ids[: trace.prompt_length]),
        "completions_ids": [list(trace.generated_ids[start:end]) for start, end in spans],
    }


def stepwise_records(runs: Sequence[Run], job: Export) -> Iterator[Record]:
    settings, seen, sources = job.settings, set[str](), dict[Source, None]()
    if settings.granularity == "span":
        raise PtsError("a step is a sentence or a token; --granularity span is for dpo and kto")
    for run in runs:
        for question, trace, curve in _traces_of(run, job):
            if curve is None:
                job.left_out["it has no curve of success, which takes a gold answer"] += 1
            elif not trace.response_length:
                job.left_out["its response is empty"] += 1
            elif (key := digest(run["run_id"], trace.token_ids)) in seen:
                job.left_out["another trace has the same text"] += 1
            else:
                source = job.sources.of_question(run["run_id"], question.dataset_item_id)
                seen.add(key)
                sources[source] = None
                steps = labelled_steps(
                    trace,
                    curve,
                    threshold=settings.step_threshold,
                    by_token=settings.granularity == "token",
                )
                yield steps | {"metadata": _about(trace, run) | source._asdict()}
    if not settings.allow_mixed:
        job.sources.refuse_mixed([(source, True) for source in sources])


def _about(trace: Trace, run: Run) -> dict[str, Any]:
    return {
        "original_query": trace.query,
        "trace_id": trace.trace_id,
        "source_id": trace.source_id,
        "chance_of": run["outcome"] or "success",
    }


def _traces_of(
    run: Run, job: Export
) -> Iterator[tuple[QuestionRecord, Trace, SuccessCurve | None]]:
    """One question is held at a time."""
    warehouse = job.warehouse
    assert warehouse is not None
    if any((s.table, s.run_id) == ("searches", run["run_id"]) for s in warehouse.segments()):
        for question in run_records(warehouse, run["run_id"], QuestionRecord):
            yield from ((question, *own) for own in traces_of(warehouse, run, question))
