"""Whether the spans that SmolLM2's answers give hold up on 100 fresh rollouts a side.

A search of a sum gives a span only every few minutes. So two starter questions are searched, and
the rest of 20 spans come from a behaviour in short texts, whose chance drifts more often: that the
word "and" is written. One that several traces share counts once.
"""

import tempfile
from collections import Counter
from dataclasses import replace

from pts.runners.driver import manifest_of
from pts.runners.job import Task
from pts.runners.jobs.search import Search
from pts.runners.models.loading import using_threads
from pts.runners.observer import Observer
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.tree import pooled_prefix
from pts.runners.settings import STARTER_BUDGET, RunSettings
from pts.schema import records
from pts.schema.events import DecisiveSpanEvent
from tests.samples import write_jsonl
from tests.simulation import finished

SPANS = 20
SUMS = {"system_prompt": STARTER_BUDGET["system_prompt"], "max_new_tokens": 64, "max_examples": 2}
BEHAVIOUR = {"pattern": r"\band\b", "max_new_tokens": 20, "max_generations": 4}
TOPICS = """rivers bees Paris chess bread trains volcanoes jazz owls glass tea Mars wool bridges
    rain salt maps clocks whales paper deserts violins rice ice coins forests kites honey wind"""


def rollouts_apart(job, number, name, budget):
    """Return rollouts of a question that share no seed with its search."""
    unit = job.units[number]
    task = Task(number, unit._replace(question=replace(unit.question, item_id=name)))
    rollouts = job.rollouts_of(task, job.prompt(unit))
    rollouts.limit_to(budget)
    return rollouts


def again(fresh, backend, trace, start, end):
    ends = [pooled_prefix(trace, start), pooled_prefix(trace, end)]
    return Effect(start, end, *map(Estimate.of, finished(fresh.draw(ends, 100), backend)))


def check_question(job, number, tally):
    outputs = job.perform([Task(number, job.units[number])])
    rows = [row for output in outputs for row in output.records]
    traces = {row.trace_id: row for row in rows if isinstance(row, records.Trace)}
    tally.update(row.conclusion for row in rows if isinstance(row, records.Search))
    tally.update(row.event_type for row in rows if hasattr(row, "event_type"))
    spans = {
        (traces[row.trace_id].token_ids[: row.token_end], row.token_start): row
        for row in rows
        if isinstance(row, DecisiveSpanEvent) and not row.is_set_aside
    }
    (question,) = (row for row in rows if isinstance(row, records.QuestionRecord))
    fresh = rollouts_apart(job, number, f"{number}!", question.max_new_tokens)
    for span in spans.values():
        trace = traces[span.trace_id]
        cuts = (at - trace.prompt_length for at in (span.token_start, span.token_end))
        effect = again(fresh, job.backend, trace, *cuts)
        tally.update(spans=1, held=(effect.delta > 0) == span.is_positive and effect.reaches(0.15))
        print(f"  {span.prob_delta:+.2f}, afresh {effect.delta:+.2f}: {span.label!r}", flush=True)


def check(settings, tally):
    job = Search(RunSettings(**settings, device="cpu"), None, Observer())
    job.load()
    job.begin(manifest_of(job, ()), job.today)
    for number in range(len(job.units)):
        if tally["spans"] < SPANS:
            check_question(job, number, tally)
            print(f"question {number + 1}:", dict(tally), flush=True)


def measure():
    tally = Counter()
    with using_threads(1), tempfile.TemporaryDirectory() as folder:
        check(SUMS, tally)
        prompts = [{"prompt": f"Tell me about {topic}."} for topic in TOPICS.split()]
        check(BEHAVIOUR | {"dataset": str(write_jsonl(f"{folder}/p.jsonl", prompts))}, tally)
    return {"90% of 20 spans hold": tally["held"] >= 0.9 * tally["spans"] >= 0.9 * SPANS}
