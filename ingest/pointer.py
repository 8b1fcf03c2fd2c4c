"""Pointer-chasing tasks in LoopFormer's format: a table of 26 rules, a start, and a step count."""

import hashlib
import json
import random
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from pts.errors import PtsError, brief

SYMBOLS = tuple(string.ascii_uppercase)
TERMINAL_VARIANT = "absorbing-terminal-v1"
MOST_STEPS = 256
# The format records each symbol's id in the Qwen2.5 vocabulary, and a prompt's length there.
_QWEN_IDS = dict(
    zip(
        SYMBOLS,
        (
            *(362, 425, 356, 422, 468, 434, 479, 472, 358, 619, 730, 444, 386),
            *(451, 506, 393, 1207, 431, 328, 350, 547, 647, 467, 1599, 809, 1863),
        ),
        strict=True,
    )
)
_QWEN_TOKENS_BESIDE_STEPS = 142
_PROMPT = re.compile(
    r"Rules: ((?:\( [A-Z], [A-Z]\) ?){26})\nStart: ([A-Z])\nSteps: (\d{1,3})\nAnswer:"
)


@dataclass(frozen=True)
class Pointer:
    rules: tuple[tuple[str, str], ...]
    """In the prompt's order."""
    start: str
    steps: int

    @classmethod
    def parse(cls, prompt: str) -> "Pointer":
        match = _PROMPT.fullmatch(prompt)
        rules = tuple(re.findall(r"([A-Z]), ([A-Z])", match[1])) if match else ()
        if (
            match is None
            or len(dict(rules)) != len(SYMBOLS)
            or not 1 <= int(match[3]) <= MOST_STEPS
        ):
            raise PtsError(f"{brief(prompt)} is not the prompt of a pointer task")
        return cls(rules, match[2], int(match[3]))

    @property
    def rules_text(self) -> str:
        return " ".join(f"( {source}, {target})" for source, target in self.rules)

    @property
    def prompt(self) -> str:
        return f"Rules: {self.rules_text}\nStart: {self.start}\nSteps: {self.steps}\nAnswer:"

    def states(self, steps: int | None = None) -> list[str]:
        """Return the state after each step."""
        table, path = dict(self.rules), [self.start]
        for _ in range(steps or self.steps):
            path.append(table[path[-1]])
        return path[1:]

    def absorbing(self) -> "Pointer":
        """Point the final state at itself, so that the answer stays right after the last step."""
        final = self.states()[-1]
        rules = tuple((source, final if source == final else to) for source, to in self.rules)
        terminal = replace(self, rules=rules)
        if terminal.states() != self.states():
            raise PtsError(
                f"its path visits {final} early, so making that absorbing would change it"
            )
        return terminal

    def fields(self) -> dict[str, Any]:
        table = json.dumps(sorted(self.rules), separators=(",", ":"))
        states = self.states()
        return {
            "task_depth": self.steps,
            "mapping": [list(rule) for rule in self.rules],
            "mapping_sha256": hashlib.sha256(table.encode()).hexdigest(),
            "initial_state": self.start,
            "intermediate_states": states,
            "final_state": states[-1],
            "prompt": self.prompt,
        }


@dataclass(frozen=True)
class Split:
    name: str
    rows: int
    depths: Sequence[int]


def published_splits(*, cyclic: bool) -> list[Split]:
    if cyclic:
        return [
            Split("train", 36_000, (1, 2, 3, 4, 5, 6, 8, 10, 12)),
            *(Split(name, 1536, range(1, 13)) for name in ("validation", "test")),
            Split("depth_test", 1664, range(13, 65)),
        ]
    return [
        Split("train", 10_000, range(1, 9)),
        *(Split(name, 1000, range(1, 9)) for name in ("validation", "test")),
        Split("depth_test", 1000, range(9, 17)),
    ]


def generate(master_seed: int, split: Split, *, cyclic: bool = False) -> Iterator[dict[str, Any]]:
    """Yield a split's records. Cyclic splits other than `train` ask each table at every depth."""
    most = MOST_STEPS if cyclic else len(SYMBOLS) - 1
    if not 1 <= min(split.depths) <= max(split.depths) <= most:
        kind = "a cyclic path" if cyclic else "a path that never repeats (see --cyclic)"
        raise PtsError(f"{kind} has from 1 to {most} steps, not {max(split.depths)}")
    for index in range(split.rows):
        table = index // len(split.depths) if cyclic and split.name != "train" else index
        text = f"pointer-v1:{master_seed}:{split.name}:{table}:0"
        seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")
        draw = cyclic_pointer if cyclic else non_repeating_pointer
        pointer = draw(random.Random(seed), split.depths[index % len(split.depths)])
        record = {
            "schema_version": 2 if cyclic else 1,
            "example_id": f"{split.name}-{index:06d}-{seed:016x}",
            "family": "pointer",
            "split": split.name,
            "seed": seed,
        }
        yield (
            record | pointer.fields() | _token_fields(pointer) | (_cycle(pointer) if cyclic else {})
        )


def non_repeating_pointer(chance: random.Random, steps: int) -> Pointer:
    path = chance.sample(SYMBOLS, steps + 1)
    table = dict(pairwise(path))
    rules = [(source, table.get(source) or chance.choice(SYMBOLS)) for source in SYMBOLS]
    chance.shuffle(rules)
    return Pointer(tuple(rules), path[0], steps)


def cyclic_pointer(chance: random.Random, steps: int) -> Pointer:
    kind = chance.choice(("random_function", "permutation", "full_cycle"))
    if kind == "random_function":
        table = {source: chance.choice(SYMBOLS) for source in SYMBOLS}
    elif kind == "permutation":
        table = dict(zip(SYMBOLS, chance.sample(SYMBOLS, len(SYMBOLS)), strict=True))
    else:
        ring = chance.sample(SYMBOLS, len(SYMBOLS))
        table = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    start, rules = chance.choice(SYMBOLS), sorted(table.items())
    chance.shuffle(rules)
    return Pointer(tuple(rules), start, steps)


def terminal_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the absorbing-terminal form of a task. It keeps its id."""
    pointer = Pointer.parse(str(record.get("prompt"))).absorbing()
    return _identity(record) | pointer.fields() | {"task_variant": TERMINAL_VARIANT}


def with_steps(record: Mapping[str, Any], steps: int) -> dict[str, Any]:
    """Return the task with the same table and start, and another step count."""
    if not 1 <= steps <= MOST_STEPS:
        raise PtsError(f"a task has from 1 to {MOST_STEPS} steps, not {steps}")
    pointer = replace(Pointer.parse(str(record.get("prompt"))), steps=steps)
    source_id = re.sub(r"-steps-\d+$", "", str(record.get("example_id")))
    variant = _identity(record) | pointer.fields() | {"example_id": f"{source_id}-steps-{steps}"}
    repeats = len({pointer.start, *pointer.states()}) <= steps
    return variant | ({"schema_version": 2} if repeats else {})


def _identity(record: Mapping[str, Any]) -> dict[str, Any]:
    keys = ("schema_version", "example_id", "family", "split", "seed")
    return {key: record[key] for key in keys if key in record}


def _token_fields(pointer: Pointer) -> dict[str, Any]:
    count = _QWEN_TOKENS_BESIDE_STEPS + len(str(pointer.steps))
    ids = [_QWEN_IDS[state] for state in pointer.states()]
    return {
        "answer_position": count - 1,
        "prompt_token_count": count,
        "intermediate_token_ids": ids,
        "final_token_id": ids[-1],
    }


def _cycle(pointer: Pointer) -> dict[str, Any]:
    path = [pointer.start, *pointer.states(len(SYMBOLS))]
    again = next(index for index, state in enumerate(path) if state in path[:index])
    transient = path.index(path[again])
    return {
        "graph_sampling": "mixture",
        "transient_length": transient,
        "cycle_period": again - transient,
    }
