"""The latent probe, against a bare forward pass and the unembedding of the same states."""

import tempfile
import time
from pathlib import Path

import torch

from pts.runners.lens.files import JacobianLens, LensConfig, save_lens
from pts.runners.lens.probe import Passage, Probe
from pts.runners.models.loading import load_model, using_threads
from pts.runners.settings import DEFAULT_MODEL, LensSettings

TRACES, TOKENS, PROMPT, REPEATS = 4, 400, 50, 2


@torch.inference_mode()
def bare(module, layers, passages):
    for ids, _, positions, _ in passages:
        output = module.model(torch.tensor([ids]), output_hidden_states=True, use_cache=False)
        states = torch.cat([output.hidden_states[layer + 1][0, positions] for layer in layers])
        module.lm_head(module.model.norm(states))


def probed(probe, passages):
    """Each time it reads the reference text again, as a new run would."""
    vars(probe).pop("_reference", None)
    return [probe.event_fields(found) for own in probe.read(passages) for found in own]


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def measure():
    model, ratios = load_model(DEFAULT_MODEL, device="cpu"), []
    text = " ".join(f"She has {n} apples and buys {n % 7} more." for n in range(TOKENS))
    ids, width = tuple(model.tokenizer(text)["input_ids"]), model.config.hidden_size
    layers = Probe(model, LensSettings()).lens.layers
    with tempfile.TemporaryDirectory() as folder, using_threads(1):
        save_lens(Path(folder), JacobianLens({n: torch.eye(width) for n in layers}, LensConfig()))
        for method in ("logit_lens", "jlens", "jlens_cosine"):
            path = None if method == "logit_lens" else folder
            probe = Probe(model, LensSettings(readout_method=method, jlens_path=path))
            for stride in (4, 1):
                positions = list(range(PROMPT, TOKENS, stride))
                passages = [
                    Passage(ids[n * TOKENS :][:TOKENS], PROMPT, positions) for n in range(TRACES)
                ]
                times = [
                    (
                        seconds(bare, model.module, layers, passages),
                        seconds(probed, probe, passages),
                    )
                    for _ in range(REPEATS)
                ]
                base, ours = map(min, zip(*times, strict=True))
                ratios.append(ours / base)
                print(
                    f"{method}, stride {stride}: {ours:.2f} s, {ours / base:.2f}x the "
                    f"{base:.2f} s of the bare pass and unembedding",
                    flush=True,
                )
    return {"at most 1.5x a forward pass and the unembedding": max(ratios) <= 1.5}
