"""Warehouses to report on, and the data that a written explorer holds."""

import json
import re
import shutil
from itertools import accumulate
from pathlib import Path

import pts
from pts.schema.records import Decision, Link, Manifest, Rollout, SuccessCurve, Trace
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests.samples import anchor, latent, loop_event, token

EVERY_KIND = Path(__file__).parents[1] / "store" / "format_1"

SCRIPT = "</script><img src=x onerror=alert(1)>"
ESCAPE = "\x1b[31m\x1b]0;title\x07\u202e"
SPELT_OUT = r"\x1b[31m\x1b]0;title\x07\u202e"
MARKUP = "[bold red]x[/] [/nothing] :smile: | `a` ![i](j) $chosen www.a.test"
HOSTILE = f"{SCRIPT}{ESCAPE}{MARKUP}'\0"
PROMPT_LENGTH = 2
TOKENS = ("😀", " So", SCRIPT, ".", "\n", ESCAPE, MARKUP, " end", ".\n")


def copy_every_kind():
    shutil.copytree(EVERY_KIND, "warehouse")


def trace(number, tokens, run_id="a1", query="q"):
    prompt = f"{query}\n"
    return Trace(
        trace_id=f"trace_{number:04x}",
        run_id=run_id,
        question_index=number,
        generation_index=0,
        query=query,
        token_ids=tuple(range(PROMPT_LENGTH + len(tokens))),
        prompt_length=PROMPT_LENGTH,
        text=prompt + "".join(tokens),
        token_offsets=tuple(accumulate(map(len, tokens), initial=len(prompt))),
        token_probs=(0.5,) * len(tokens),
        answer=query,
        success=True,
        finish_reason="stop",
        seed=0,
    )


def placed(on, index):
    return {"trace_id": on.trace_id, "query": on.query, "context_end": on.token_offsets[index]}


def pivot(on, index, name, before, after, **fields):
    where = placed(on, index) | {"position": PROMPT_LENGTH + index}
    return token(name, before, after, label=on.text_between(index, index + 1), **where | fields)


def store_run(run_id, records, *, fails=False, kind="search", **manifest):
    manifest = Manifest(run_id=run_id, kind=kind, **manifest)
    with RunWriter(Writer(Warehouse()), manifest) as run:
        run.add(*records, unit=0)
        run.shortfall = HOSTILE if fails else None


def store_hostile():
    """Two traces, three events without one and a sweep, with markup wherever text can stand."""
    first, second = trace(1, TOKENS, query=HOSTILE), trace(2, ("Plain", " words"), query="Other?")
    interval = {"delta_low": 0.31, "delta_high": 0.92, "n_before": 4, "n_after": 4}
    lens = placed(first, 2) | {"position": PROMPT_LENGTH + 1}
    span = {"token_start": PROMPT_LENGTH, "token_end": PROMPT_LENGTH + 5, "position": 0}
    rollouts = [
        Rollout(
            run_id="a1",
            question_index=1,
            prefix_id=side,
            purpose="estimate",
            sample_index=index,
            seed=0,
            prompt_length=PROMPT_LENGTH,
            prefix_token_ids=first.token_ids[:length],
            token_ids=(1,),
            token_probs=(0.5,),
            text=f"{side} {index} {HOSTILE}",
            answer=SCRIPT,
            success=index < successes,
            finish_reason="stop",
        )
        for side, length, successes in (("before", 4, 1), ("after", 5, 4))
        for index in range(4)
    ]
    untested = dict.fromkeys(("pairs", "successes_with", "successes_without", "e_value"))
    decision = Decision(
        run_id="a1",
        trace_id=first.trace_id,
        granularity="token",
        token_start=4,
        token_end=5,
        sign=1,
        verdict="confirmed",
        event_id="up",
        before_prefix_id="before",
        after_prefix_id="after",
        **untested,
    )
    probs = (0.25,) * 3 + (1.0,) * 7
    counts = {"samples": (4,) * 10, "successes": (1,) * 10}
    records = [
        *(first, second, decision, *rollouts),
        SuccessCurve(
            run_id="a1", trace_id=first.trace_id, probs=probs, lows=probs, highs=probs, **counts
        ),
        pivot(first, 2, "up", 0.25, 1.0, category="planning", **interval),
        pivot(first, 5, "down", 0.6, 0.4, category="__proto__"),
        pivot(second, 1, "other", 0.25, 0.5),
        anchor("sentence", 0.2, 0.5, label=first.text_between(0, 5), **placed(first, 0), **span),
        latent("lens", 0.6, label=SCRIPT, **lens),
        latent("faint", 0.1, label="constructor", layer=4, **lens),
        latent("cosine", 0.3, "jlens_cosine", label=ESCAPE, **lens),
        *(
            Link(
                run_id="a1",
                source_event_id=a,
                target_event_id=b,
                link_type="x",
                strength=1,
                evidence={},
            )
            for a, b in (("lens", "up"), ("up", "sentence"))
        ),
    ]
    settings = {"search": "adaptive", "num_samples": 4, "note": HOSTILE}
    store_run("a1", records, model_id=HOSTILE, command=HOSTILE, settings=settings)
    everywhere = dict.fromkeys(("label", "query", "context", "model_id"), HOSTILE)
    before = {"metadata": {"source_event_id": HOSTILE}, "position": -1}
    loose = [
        token(HOSTILE, 0.9, 0.1, **everywhere),
        anchor("loose", None, None, **everywhere),
        latent("alone", 0.4, **everywhere),
        latent("window", 0.4, **everywhere | before),
    ]
    store_run("b2", loose, kind="import", dataset_id=HOSTILE, fails=True)
    task = {"task_depth": 1, "settled_from_loop": 1, "condition": HOSTILE, "final_margin": -1}
    loops = [loop_event(pts.ReadoutEvent, f"r{n}", loop_index=n, **task) for n in (1, 2)]
    store_run("c3", loops, kind="sweep", seed=2**64 - 1)


def data_of(path="report.html"):
    found = re.search(r'id="data">(.*?)</script>', Path(path).read_text(encoding="utf-8"))
    return json.loads(found[1])


def records_of(exhibit):
    return [dict(zip(exhibit["columns"], row, strict=True)) for row in exhibit["rows"]]
