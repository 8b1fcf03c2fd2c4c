"""The adaptive search against plain bisection, on SmolLM2 and the starter questions.

Plain bisection halves at the middle token, with no 1 − π bound. Its rollouts come from our sampler,
and it is costed as their tokens at the rate that `generate` reaches on a sample of its prefixes.
"""

import random
import time
from collections import Counter
from dataclasses import replace

from pts.runners.driver import manifest_of
from pts.runners.job import Task
from pts.runners.jobs.search import Search
from pts.runners.models.loading import using_threads
from pts.runners.observer import Observer
from pts.runners.search.bisection import find_pivots
from pts.runners.settings import STARTER_BUDGET, RunSettings
from pts.schema import records
from tests.benchmarks.real_spans import again, rollouts_apart
from tests.benchmarks.sampler import baseline
from tests.simulation import finished

SETTINGS = RunSettings(
    **STARTER_BUDGET | {"num_samples": 50, "max_generations": 3, "max_examples": 12},
    max_new_tokens=64,
    device="cpu",
)
BASELINE_CALLS = 3  # of five rollouts, for each question


def tokens_of(rollouts):
    return sum(len(rollout.token_ids) for rollout in rollouts)


def compare(job, number, tally):
    sampler, budget = job.backend, SETTINGS.max_new_tokens
    prompt, started = job.prompt(job.units[number]), time.perf_counter()
    rows = [
        row for output in job.perform([Task(number, job.units[number])]) for row in output.records
    ]
    traces, drawn = (
        [r for r in rows if isinstance(r, k)] for k in (records.Trace, records.Rollout)
    )
    if not traces:
        tally["skipped"] += 1
        return
    tally.update(seconds=time.perf_counter() - started, traces=len(traces))
    tally.update(tokens=tokens_of(drawn), rollouts=len(drawn))
    tally["unresolved"] += sum(
        isinstance(r, records.Search) and r.status != "resolved" for r in rows
    )
    by_id = {trace.trace_id: trace for trace in traces}
    deltas = {r.event_id: r.prob_delta for r in rows if hasattr(r, "prob_delta")}
    found = {
        "adaptive": [
            (by_id[r.trace_id], r.token_start - len(prompt), deltas[r.event_id])
            for r in rows
            if isinstance(r, records.Decision) and r.event_id and not r.is_span
        ]
    }

    plain = rollouts_apart(job, number, "plain", budget)
    blind = [replace(trace, token_probs=(0.0,) * len(trace.token_probs)) for trace in traces]
    effects = finished(find_pivots(blind, plain, num_samples=50, threshold=0.2), sampler)
    found["plain"] = [
        (t, e.start, e.delta) for t, own in zip(traces, effects, strict=True) for e in own
    ]
    tally.update(plain_tokens=tokens_of(plain.drawn), plain_rollouts=len(plain.drawn))
    sampled = [rollout for rollout in plain.drawn if len(rollout.token_ids)]
    for rollout in random.Random(0).sample(sampled, BASELINE_CALLS):
        room = SETTINGS.max_new_tokens - rollout.prefix.length
        started = time.perf_counter()
        tally["timed_tokens"] += baseline(
            sampler.model, prompt + rollout.prefix.generated_ids, 5, room
        )
        tally["timed_seconds"] += time.perf_counter() - started

    fresh = rollouts_apart(job, number, f"{number}!", budget)
    for name, pivots in found.items():
        distinct = {
            trace.generated_ids[: at + 1]: (trace, at, delta) for trace, at, delta in pivots
        }
        for trace, at, delta in distinct.values():
            effect = again(fresh, sampler, trace, at, at + 1)
            tally[name] += 1
            tally[f"{name}_held"] += effect.delta * delta > 0 and effect.reaches(0.15)


def measure():
    tally, job = Counter(), Search(SETTINGS, None, Observer())
    with using_threads(1):
        job.load()
        job.begin(manifest_of(job, ()), job.today)
        for number in range(len(job.units)):
            compare(job, number, tally)
            print(f"question {number + 1}:", dict(tally), flush=True)
    rate = tally["timed_tokens"] / tally["timed_seconds"]
    ours = tally["seconds"] / tally["adaptive_held"]
    theirs = tally["plain_tokens"] / rate / tally["plain_held"]
    print(f"adaptive: {tally['adaptive_held']} of {tally['adaptive']} hold, {ours:.0f} s for each")
    print(f"plain: {tally['plain_held']} of {tally['plain']} hold, {theirs:.0f} s for each")
    print(f"generate ran at {rate:.1f} tokens/s; the time ratio is {theirs / ours:.1f}")
    return {
        "90% of pivots hold on fresh rollouts": tally["adaptive_held"] >= 0.9 * tally["adaptive"],
        "a tenth of plain bisection's time per pivot that holds": ours <= theirs / 10,
    }
