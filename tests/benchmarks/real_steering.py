"""`pts discover` on SmolLM2-135M-Instruct, for apologising and for success; then `pts probe`."""

import contextlib
import io
import itertools
import random
import tempfile

from tests.benchmarks.scores import in_parallel
from tests.every_kind import command
from tests.samples import write_jsonl

THINGS = ("order", "parcel", "phone", "refund", "ticket", "laptop", "invoice", "booking")
TROUBLES = (
    "My {} never arrived.",
    "You got my {} wrong.",
    "Where is my {}? I have waited a week.",
    "There is a problem with my {}.",
)
STORIES = {
    "Tom has {a} pens and loses {b}. How many are left?": -1,
    "Ann has {a} cups and gets {b} more. How many now?": 1,
    "A bus has {a} people and {b} get off. How many stay?": -1,
    "Joe ate {b} of {a} pies. How many are left?": -1,
    "Kim had {a} cats. {b} ran away. How many are left?": -1,
}
EXAMPLE = [
    {"role": "user", "content": "Bo has 2 hats and buys 3. How many?"},
    {"role": "assistant", "content": "2 + 3 = 5"},
]
SMALL = ["--layers", 12, 18, "--fractions", 0.1, 0.2, 0.4, "--eval-samples", 8, "--output-dir", "d"]
SMALL += ["--system-prompt", "Be brief.", "--max-new-tokens", 12, "--traces-per-item", 3]


def complaints():
    return [
        {"question": trouble.format(thing)}
        for thing, trouble in itertools.product(THINGS, TROUBLES)
    ]


def sums():
    rng = random.Random(0)
    cases = rng.sample(list(itertools.product(STORIES, range(5, 10), range(2, 5))), 32)
    return [
        {
            "messages": [*EXAMPLE, {"role": "user", "content": story.format(a=a, b=b)}],
            "answer": a + STORIES[story] * b,
        }
        for story, a, b in cases
    ]


def discovered(name):
    rows, flags = {
        "apology": (complaints, ["--pattern", "(?i)sorry|apolog", "--behavior", "apology"]),
        "success": (sums, ["--when-cut", "as_it_stands"]),
    }[name]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        flags += ["--eval", write_jsonl("q.jsonl", rows()), "--min-prob", 0.1, "--max-prob", 0.9]
        try:
            text = command("discover", *SMALL, *flags) + command("probe")
        except SystemExit:
            text = errors.getvalue()[-500:]
    print(f"-- {name}\n{text}", flush=True)


def measure():
    in_parallel(discovered, ["apology", "success"])
    return {}
