"""Attention suppression and receiver heads, against a plain masked pass and a planted copy."""

import itertools
import random

import numpy as np
import pytest
import torch
from scipy import stats

from pts.errors import PtsError
from pts.runners.attention.measures import AttentionReader
from pts.runners.backends.local import shared_prefix
from pts.schema.inside import HeadScores, Suppression
from pts.schema.records import Manifest, SuccessCurve
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests import simulation, toys

IDS = tuple(random.Random(0).choices(range(2, 64), k=40))
SPANS = list(itertools.pairwise([6, 9, 10, 15, 19, 24, 30, 33, 40]))


@torch.no_grad()
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral", "gemma2", "gpt_oss"])
def test_both_measures_equal_those_of_plain_passes(architecture, monkeypatch):
    monkeypatch.setattr(shared_prefix, "_PREFILL_CHUNK", 7)
    model, ids = toys.random_model(architecture), torch.tensor([IDS])
    vertical, suppressed = AttentionReader(model).read(IDS, SPANS)
    plain = model.module(ids, output_attentions=True)
    distance = torch.arange(40)[:, None] - torch.arange(40)

    def mask(start, end, window=99):
        allowed = (distance >= 0) & (distance < window)
        allowed[end:, start:end] = False
        return torch.where(allowed, 0, torch.finfo().min)[None, None]

    for number, span in enumerate(SPANS[:-1]):
        masks = {"full_attention": mask(*span), "sliding_attention": mask(*span, 5)}
        own = {"mistral": mask(*span, 5), "gemma2": masks, "gpt_oss": masks}.get(
            architecture, mask(*span)
        )
        sides = plain.logits[0], model.module(ids, attention_mask=own).logits[0]
        p, q = ((logits.double() / 0.6).log_softmax(-1) for logits in sides)
        log_kls = ((p.exp() * (p - q)).sum(-1).clamp_min(0) + 1e-9).log()
        for ours, (a, b) in zip(suppressed[number], SPANS[number + 1 :], strict=True):
            if log_kls[a:b].min() > -9:  # below that, float32 rounding is all that there is
                assert float(ours) == pytest.approx(float(log_kls[a:b].mean()), abs=0.02)
            else:
                assert ours < log_kls[a:b].max().clamp_min(-9) + 0.1
    weights = torch.cat(plain.attentions)
    for i, (a, b) in enumerate(SPANS[:-4]):
        later = [weights[..., c:d, a:b].mean(dim=(2, 3)) for c, d in SPANS[i + 4 :]]
        assert torch.allclose(vertical[..., i], torch.stack(later).mean(dim=0), atol=1e-5)


def test_a_model_whose_attention_cannot_be_read_is_refused():
    with pytest.raises(PtsError, match="cannot be read"):
        AttentionReader(toys.random_model("mamba"))


def test_the_answer_depends_on_the_sentence_that_it_is_copied_from(every_run, sql, cli):
    run_id = every_run()["attention"]
    cells = sql(
        f"from attention_suppression where run_id = '{run_id}' and later_index = 3 "
        "order by trace_id, sentence_index"
    )
    assert [cell["excess"] > 3 for cell in cells] == [False, True, False] * 2
    assert "Hence" in cli("show", run_id).out
    assert "suppression-" in cli("plot", run_id).out


def test_receivers_and_agreement_are_as_worked_out_apart(sql):
    rng, sizes = np.random.default_rng(0), [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
    peaked, flat = (rng.random(8) ** 6 * sizes[:8] / 1000).tolist(), [0.1, 0.2, 0.3, 0.4, 0.5]
    probs, ends = np.cumsum([0, *rng.random(sum(sizes)) / 60]), np.cumsum([0, *sizes]).tolist()
    curve = SuccessCurve(
        run_id="r", trace_id="t", probs=probs.tolist(), lows=(), highs=(), samples=(), successes=()
    )
    with RunWriter(Writer(Warehouse()), Manifest(run_id="r", kind="search")) as run:
        run.add(simulation.trace_of(range(sum(sizes))), curve, unit=0)
    key, first = {"run_id": "a", "trace_id": "t"}, len(simulation.PROMPT)
    rows = [HeadScores(**key, layer=0, head=n, scores=peaked if n else flat) for n in range(21)]
    for n, (start, end) in enumerate(itertools.pairwise(ends)):
        place = {"sentence_index": n, "token_start": first + start, "token_end": first + end}
        rows.append(Suppression(**key, **place, log_kls=[0.0] * (11 - n)))
    with RunWriter(
        Writer(Warehouse()), Manifest(run_id="a", kind="attention", source_run_id="r")
    ) as run:
        run.add(*rows, unit=0)
    heads = sql("from receiver_heads order by head")
    assert [head["kurtosis"] for head in heads[:2]] == pytest.approx(
        [-1.3, stats.kurtosis(peaked)], abs=1e-4
    )
    assert [head["is_receiver"] for head in heads] == [False] + [True] * 20
    (row,) = sql("from attention_agreement")
    x, y = map(stats.rankdata, (peaked, np.diff(probs[ends])[:8]))
    held = np.stack([np.ones(8), stats.rankdata(sizes[:8]), np.arange(8)], axis=1)
    rests = [own - held @ np.linalg.lstsq(held, own)[0] for own in (x, y)]
    assert (row["raw_spearman"], row["agreement"]) == pytest.approx(
        (np.corrcoef(x, y)[0, 1], np.corrcoef(*rests)[0, 1])
    )
