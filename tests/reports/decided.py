"""One warehouse with traces whose places are known, for the explorer, SQL and notebooks."""

from dataclasses import replace

import pts
from pts.schema.records import (
    AnswerCurve,
    Audit,
    Decision,
    Link,
    QuestionRecord,
    Search,
    SuccessCurve,
)
from tests.reports.warehouses import PROMPT_LENGTH, pivot, placed, store_run, trace
from tests.samples import COMMON, anchor, latent, loop_event, token

LONG = 16_000
WORDS = ("So", " he", " has", " 9", " -", " 8", ".", " Then", " done", "<end>")
SLIP, LONG_SLIP = "token_evt_51aa0000", "token_evt_far"
SLIP_HEADLINE = (
    "The answer was lost at the token « -», after «So he has 9»: the chance of a right answer fell "
    "from 0.62 to 0.10, a change of −0.53 (95% interval −0.62 to −0.43)."
)
STUDY_REPORT = {
    "verdict": "stop_before_confirmation",
    "candidate": "reader",
    "control": "blind",
    "criteria": [
        {"criterion": "min_shift_accuracy_gain", "limit": 0.02, "value": 0.019996, "met": False},
        {"criterion": "max_shift_nll_increase", "limit": 0.0, "value": None, "met": False},
        {"criterion": "min_paired_seed_wins", "limit": 2, "value": 3, "met": True},
    ],
    "warnings": ["not_rule scores as well"],
    **{table: [] for table in ("comparisons", "means", "checks")},
}


def sized(before, after):
    return {"delta_low": after - before - 0.1, "delta_high": after - before + 0.1}


def step(on, index, name, before, after):
    return pivot(on, index, name, before, after, **sized(before, after))


def stretch(on, start, end):
    ends = {"token_start": PROMPT_LENGTH + start, "token_end": PROMPT_LENGTH + end}
    return COMMON | placed(on, start) | ends | {"label": on.text_between(start, end)}


def answer(number, success, fields, words=WORDS, run_id="a1"):
    on = trace(number, words, run_id, f"Question {number}?")
    own = {"source": "given" if fields else None, "source_fields": fields}
    return replace(on, success=success, answer="17" if success else "1", **own)


def searched(on, *found, conclusion="explained", status="resolved", verdict="confirmed"):
    """`found` are events, each with its kind of sentence. The curve steps at the first."""
    own = {"run_id": on.run_id, "trace_id": on.trace_id}
    length = len(on.token_ids) - PROMPT_LENGTH
    probs = (0.9,) * (length + 1)
    rows = [on]
    for event, kind in found[::-1]:
        start = getattr(event, "token_start", event.position)
        end = getattr(event, "token_end", start + 1)
        if event.prob_delta is not None:
            cut = end - PROMPT_LENGTH
            probs = (event.prob_before,) * cut + (event.prob_after,) * (length + 1 - cut)
        untested = ("pairs", "successes_with", "successes_without", "e_value")
        decision = Decision(
            granularity=event.granularity,
            token_start=start,
            token_end=end,
            sign=1 if event.prob_delta is None or event.prob_delta > 0 else -1,
            verdict=verdict,
            event_id=event.event_id,
            sentence_category=kind,
            canonical_answer=getattr(event, "canonical_answer", None),
            **own | dict.fromkeys((*untested, "before_prefix_id", "after_prefix_id")),
        )
        rows += [event, decision]
    ending = {"conclusion": conclusion, "status": status, "success": on.success, "band": 0.3}
    ending |= {"rollouts": 0, "expected_missed": 0, "canonical_answer": on.answer}
    counts = dict.fromkeys(("samples", "successes"), (1,) * len(probs))
    lows, highs = (tuple(min(1, max(0, p + by)) for p in probs) for by in (-0.05, 0.05))
    curve = SuccessCurve(probs=probs, lows=lows, highs=highs, **own | counts)
    return [*rows, Search(granularity="token", **own | ending), *[curve] * (on.success is not None)]


def store_traces():
    """Run a1 has seven traces, of which the third lost its answer at SLIP."""
    sums, words = {"topic": "sums", "id": 1}, {"topic": "words", "a.b/c": "x"}
    won, stopped = answer(1, True, sums), answer(2, False, sums)
    slip, drift = answer(3, False, None), answer(4, False, words)
    still, against, few = answer(5, True, words), answer(6, True, None), answer(7, False, sums)
    sentence = anchor("dip", 0.9, 0.1, position=0, **stretch(won, 0, 7) | sized(0.9, 0.1))
    span = pts.DecisiveSpanEvent(
        event_id="drift", prob_before=0.7, prob_after=0.3, **stretch(drift, 1, 4) | sized(0.7, 0.3)
    )
    lens = placed(slip, 2) | {"position": PROMPT_LENGTH + 1}
    readouts = [
        latent("minus", 0.612345, readout_surprise=3.456789, **lens),
        latent("faint", 0.01, layer=4, **lens),
        latent("angle", 0.3, "jlens_cosine", **lens),
    ]
    link = {
        "run_id": "a1",
        "target_event_id": SLIP,
        "link_type": "x",
        "strength": 1,
        "evidence": {},
    }
    question = QuestionRecord(
        run_id="a1",
        question_index=3,
        dataset_item_id="3",
        query=slip.query,
        answers=("17",),
        source_fields=sums,
        **dict.fromkeys(("grader", "prompt_length", "skip_reason")),
    )
    records = [
        *searched(won, (step(won, 7, "rise", 0.2, 0.95), "planning"), (sentence, "computation")),
        *searched(stopped, (step(stopped, 9, "stop", 0.9, 0), "stop")),
        *searched(
            slip,
            (step(slip, 4, SLIP, 0.625, 0.1), "computation"),
            (step(slip, 1, "token_evt_52bb0000", 0.1, 0.85), "computation"),
        ),
        *searched(drift, (span, "computation"), verdict="selected"),
        *searched(still, conclusion="still"),
        *searched(against, (step(against, 2, "wobble", 0.9, 0.6), "unknown")),
        *searched(few, conclusion="unresolved", status="unresolved"),
        *(question, *readouts, *answer_curves(slip)),
        *(Link(source_event_id=readout.event_id, **link) for readout in readouts),
    ]
    store_run("a1", records, settings={"search": "adaptive"})


def store_fork():
    on = answer(8, None, None, run_id="f2")
    sizes = {"answer_before": 0.25, "answer_after": 0.75, "answer_delta": 0.5, "is_gain": True}
    fork = pts.AnswerForkEvent(
        event_id="fork", answer="1", canonical_answer="1", **stretch(on, 3, 6) | sizes
    )
    store_run(
        "f2", [*searched(on, (fork, None)), *answer_curves(on)], settings={"outcome": "answer"}
    )


def answer_curves(on):
    return [
        AnswerCurve(
            run_id=on.run_id,
            trace_id=on.trace_id,
            answer_index=index,
            **dict.fromkeys(("answer", "canonical_answer"), name),
            **dict.fromkeys(("probs", "lows", "highs"), (first,) * 5 + (1 - first,) * 6),
        )
        for index, (name, first) in enumerate((("1", 0.25), ("17", 0.75)))
    ]


def store_long():
    """It is lost at generated token 12,000, in a run that did not finish."""
    words = [f" w{n}" + "\n" * (n % 50 == 49) for n in range(LONG)]
    on = answer(9, False, None, words, "b3")
    found = [step(on, 12_000, LONG_SLIP, 0.8, 0.1), step(on, 300, "near", 0.4, 0.8)]
    store_run("b3", searched(on, *((event, "unknown") for event in found)), fails=True)


def store_imported():
    events = [
        token("least", 0.5, 0.55),
        token("weak", 0.5, 0.6, query="A?"),
        token("likely", 0, 0.9, query="C?"),
        token("harm", 0.8, 0.3, query="B?"),
        anchor("whole", 0, 1, query="A?"),
    ]
    store_run("d4", events, kind="import")
    audit = Audit(run_id="e5", event_id="likely", token_prob=0.99, threshold=0.2, reason=None)
    store_run("e5", [audit], kind="audit")


def store_sweeps():
    """From loop 2 to 3, three examples of depth 1 are repaired and one of depth 2 is damaged."""
    for run_id in ("c6", "c7"):
        loops = [
            loop_event(pts.ReadoutEvent, f"{run_id}-{n}-{loop}", loop_index=loop).model_copy(
                update={"example_id": f"e{n}", "task_depth": depth, "settled_from_loop": depth}
                | {"final_correct": (loop == 3) == (depth == 1), "final_margin": 1.0}
            )
            for n, depth in enumerate((1, 1, 1, 2))
            for loop in (2, 3)
        ]
        store_run(run_id, loops, kind="sweep")


def store_all():
    settings = {"study_id": "5d", "plan": {"name": "small"}}
    store_run("5d01", [], kind="fit", settings=settings)
    for store in (store_sweeps, store_imported, store_long, store_fork, store_traces):
        store()
