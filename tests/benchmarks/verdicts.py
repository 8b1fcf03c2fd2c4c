"""`pts export --format dpo` and `pts intervene` at their defaults, where the truth is known."""

import contextlib
import json
import math
import statistics
import tempfile

import torch

import pts
from pts.runners.models.loading import LanguageModel
from tests import toys
from tests.every_kind import command
from tests.samples import legacy_token, read_jsonl, write_jsonl

NULL_TRIALS, PLANTED_TRIALS = 1000, 200
ALLOWED = 0.05 + 2 * math.sqrt(0.05 * 0.95 / NULL_TRIALS)
QUIET = ["--log-level", "warning"]
ENDS = {word: {toys.EOS: 1.0} for word in ("8", "7", toys.EOS)}
WIDTH = 64


def pairs_among(rates, trials):
    """Each word leads to a right answer at its rate. The first is the pivot; the last, rarest."""
    words = [f"w{letter}" for letter in "abcdefghijk"]
    chain = {"<unk>": {word: (20 - n) / 165 for n, word in enumerate(words)}} | ENDS
    chain |= {word: {"8": p, "7": 1 - p} for word, p in zip(words, rates, strict=True)}
    place = {"query": "<unk>", "pivot_context": "<unk>", "pivot_token_id": list(chain).index("wa")}
    pivots = [legacy_token(" wa", model_id="m", event_id=f"e{n}", **place) for n in range(trials)]
    flags = ["--model", toys.save(toys.markov_model(chain), "m"), "--dataset", "q.jsonl"]
    flags += ["--input-path", write_jsonl("pivots.jsonl", pivots), "--output-path", "pairs.jsonl"]
    command("export", "--format", "dpo", *flags, *toys.UNTRUNCATED, *QUIET)
    return read_jsonl("pairs.jsonl")


def directions_model(count, slope, lean):
    """It says "We think" and a digit, whose log-odds are `slope` times one axis of the state.

    Each concept is read along a random direction, which `lean` tilts towards that axis.
    """
    chain = {"<unk>": {"We": 1.0}, "We": {"think": 1.0}, "think": {}} | ENDS
    model, at, axis = toys.markov_model(chain, WIDTH), list(chain).index, len(chain)
    tokenizer = toys.word_tokenizer([*chain, *(f"c{n}" for n in range(count))])
    model.module.resize_token_embeddings(len(chain) + count, mean_resizing=False)
    directions = torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(0))
    directions[:, axis] += lean
    head = model.module.lm_head.weight
    with torch.no_grad():
        head.zero_()
        head[len(chain) :] = 0.01 * directions
        for word in ("<unk>", "We", "8", "7"):
            head[at(*chain[word]), at(word)] = 4
        head[[at("8"), at("7")], at("think")] = 4
        head[at("8"), axis] = slope
    return LanguageModel("directions", model.module, tokenizer)


def verdicts_on(count, *, slope, lean=0):
    """Add each concept's direction. With no lean it is drawn just as the random ones are."""
    name = f"w-{slope}-{lean}"
    flags = ["--model", toys.save(directions_model(count, slope, lean), name + "-model")]
    flags += ["--dataset", "q.jsonl", *toys.UNTRUNCATED, "--granularity", "latent"]
    flags += ["--keep", "strongest"]
    flags += ["--readout-top-k", count + 6, "--keep-per-position", count + 6, "--probe-stride", 1]
    flags += ["--min-readout-score", 0, "--workspace-layers", 1, "--max-generations", 1]
    command("run", *flags, "--warehouse", name, *QUIET)
    query = "select event_id from latent_metatokens where context like '%think' and label like 'c%'"
    ids = [event_id for (event_id,) in pts.connect(name).sql(query).fetchall()]
    assert len(ids) == count
    command("intervene", *ids, "--mode", "add", "--warehouse", name, *QUIET)
    query = """
        select avg((verdict = 'specific')::int), avg(samples * (random_directions + 2)),
            avg(abs(delta)), avg(list_stddev_samp(successes_random) / samples)
        from interventions"""
    specific, rollouts, size, spread = pts.connect(name).sql(query).fetchall()[0]
    print(
        f"intervene, slope {slope}, lean {lean}: {specific:.1%} of {count} specific; mean |delta| "
        f"{size:.2f}, random edits' SD {spread:.2f}, {rollouts:.0f} rollouts each",
        flush=True,
    )
    return specific


def pair_rate(rates, trials):
    pairs = pairs_among(rates, trials)
    gaps = [p["metadata"]["prob_chosen"] - p["metadata"]["prob_rejected"] for p in pairs]
    true = [p for p in pairs if rates["abcdefghijk".index(p["rejected"][-1])] < rates[0]]
    print(
        f"dpo, rates {json.dumps(rates)}: {len(pairs) / trials:.1%} of {trials} paired, "
        f"{len(true) / trials:.1%} truly; mean reported gap {statistics.mean(gaps):.3f}",
        flush=True,
    )
    return len(true or pairs) / trials


def measure():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_jsonl("q.jsonl", [{"question": "<unk>", "answer": 8}])
        false_pairs = pair_rate([0.5] * 11, NULL_TRIALS)
        true_pairs = pair_rate([0.7] * 10 + [0.3], PLANTED_TRIALS)
        pair_rate([0.6] + [0.4] * 10, PLANTED_TRIALS)
        false_specific = [verdicts_on(NULL_TRIALS, slope=slope) for slope in (0, 1.5)]
        true_specific = verdicts_on(PLANTED_TRIALS, slope=0.5, lean=8)
        verdicts_on(PLANTED_TRIALS, slope=0.25, lean=30)
    return {
        "at most 5% of null pivots get a pair, within sampling error": false_pairs <= ALLOWED,
        "90% of planted partners are found": true_pairs >= 0.9,
        "at most 5% of random directions are specific, likewise": max(false_specific) <= ALLOWED,
        "90% of planted directions are specific": true_specific >= 0.9,
    }
