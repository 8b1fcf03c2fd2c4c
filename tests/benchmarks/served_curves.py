"""`pts run --greedy-trace` against a loopback server that replays the real curves.

No server scores a text, so here the search has no 1 − π bound, and every token is a step. A rollout
is written at an eighth of its real length, and costed at all of it.
"""

import contextlib
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np

import pts
from tests import replayed, toys
from tests.benchmarks.scores import figures, in_parallel, real_curves, targets_of_success
from tests.samples import write_jsonl
from tests.scale.mock_server import MockServer, Token

SEEDS = range(100, 103)
SHRINK = 8
WORDS = ["<unk>", "on", "Next", "stop.", "well", "\\boxed{}", toys.EOS]
ANSWERS = [f"\\boxed{{{number + 1}}}" for number in range(len(replayed.ANSWERS))]


class CurveServer(MockServer):
    """A question is one word. Its greedy trace has a word for each token of the real one."""

    tokens_in_an_event = 10_000

    def __init__(self, worlds):
        self.worlds = {f"q{number}": world for number, world in enumerate(worlds)}
        words = [*WORDS, *ANSWERS, *self.worlds]
        super().__init__({word: {"well": 0.5, toys.EOS: 0.5} for word in words})
        self.card["max_model_len"] = 4096
        self.texts = {name: written(world) for name, world in self.worlds.items()}

    def draw(self, prompt, body, room):
        name, length = self.words[prompt[0]], len(prompt) - 1
        if name not in self.worlds:
            return super().draw(prompt, body, room)
        world, text, chance = self.worlds[name], self.texts[name], random.Random(body.get("seed"))
        words = text[length:]
        if body.get("temperature") and length <= world.positions[-1]:
            reach, answer, tokens = world.leave(length, chance)
            filler = ["well"] * max(1, tokens // SHRINK - reach + length)
            words = [*text[length:reach], *filler, ANSWERS[answer], toys.EOS]
        return [Token(self.ids[word], 0.5, {word: 0.5}) for word in words[:room]]


def written(world):
    """A trace that was cut off ends on its likeliest answer, past the last boundary."""
    words = ["on"] * world.positions[-1]
    for at in world.positions[1:] if world.track == "sentence" else ():
        words[at - 1 : at + 1] = ["stop.", "Next"][: len(words) - at + 1]
    return [*words, ANSWERS[world.values[-1].argmax()], toys.EOS]


def scores_of(worlds, seed):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with CurveServer(worlds) as server:
            toys.save(toys.markov_model(server.chain), "markov")
            rows = [{"question": name, "answer": w.gold + 1} for name, w in server.worlds.items()]
            flags = ["--model", "markov", "--dataset", write_jsonl("q.jsonl", rows), "--seed", seed]
            flags += ["--backend", "openai", "--base-url", server.url, "--greedy-trace"]
            flags += ["--granularity", worlds[0].track, "--skip-embeddings", "--log-level", "error"]
            flags += ["--max-new-tokens", 2000]
            command = [sys.executable, "-m", "pts", "run", *map(str, flags)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return list(scored(worlds, pts.connect()))


def scored(worlds, connection):
    def by_question(query):
        rows = defaultdict(list)
        for index, *row in connection.sql(query).fetchall():
            rows[index].append(row)
        return rows

    found = by_question("""
        select question_index, token_start - prompt_length, token_end - prompt_length,
            if(is_positive, 1, -1), null
        from findings join traces using (trace_id) where not is_set_aside""")
    ends = by_question("select question_index, conclusion from where_decided")
    curves = by_question("""
        select question_index, prob, prob_low, prob_high
        from success_curves join traces using (trace_id) order by generated_tokens""")
    starts = by_question("""
        select question_index, prefix_length - prompt_length
        from rollouts where purpose <> 'likelihood'""")
    for index, world in enumerate(worlds):
        last = world.positions[-1]
        # A trace that was cut off is given an answer past the real curve. A finding that reaches
        # there is true or false by that longer curve, and explains nothing.
        ended = replace(
            world,
            positions=[*world.positions, last + 2],
            values=np.vstack([world.values, np.eye(len(ANSWERS))[world.values[-1].argmax()]]),
        )
        within = [own for own in found[index] if own[1] <= last or world.final is not None]
        within = [(start, min(end, last), *rest) for start, end, *rest in within]
        truths = ended.score("success", found[index])
        yield (
            world.score("success", within, ends[index][0][0])
            | {name: truths[name] for name in ("findings", "true")}
            | world.score_curve(*zip(*curves[index], strict=True))
            | world.cost([min(length, last) for (length,) in starts[index]])
        )


def measure():
    if not (worlds := real_curves()):
        return {}
    scores = []
    for track in ("token", "sentence"):
        own = [world for world in worlds if world.track == track]
        by_curve = list(zip(*in_parallel(scores_of, [own] * len(SEEDS), SEEDS), strict=True))
        figures(f"served, by {track}", by_curve)
        scores += by_curve
    return targets_of_success("served", figures("served", scores))
