"""`pts run` on a model whose second token picks a thought of 20 tokens or of 900."""

import contextlib
import itertools
import tempfile

import pts
from tests import thinker
from tests.samples import write_jsonl

SAMPLER = {"temperature": 1, "top_k": 0, "top_p": 1, "max_generations": 6}
FORKS = {*thinker.CARRIES, *thinker.DROPS}


def is_right(family, place, budget, forcing_fails):
    chain = thinker.chain_of(family, forcing_fails=forcing_fails)
    flags = SAMPLER | {"model": thinker.save(chain), "max_new_tokens": budget}
    flags |= {"min_prob": 0} if forcing_fails else {}
    with thinker.Server(chain) if place == "server" else contextlib.nullcontext() as server:
        at = server and {"backend": "openai", "base_url": server.url, "served_model": "markov"}
        run = pts.run(dataset="q.jsonl", **flags, **at or {})
    pivots = run.view("pivotal_tokens").select("trim(label), is_set_aside").fetchall()
    found, aside = ({w for w, own in pivots if own == side} - {"7", "8"} for side in (False, True))
    columns = "baseline_prob, max_new_tokens, forced_rollouts / rollouts"
    ((rate, tokens, forced),) = run.view("questions").select(columns).fetchall()
    print(
        f"{family}, {place}, budget {budget or 'automatic'}{', forcing fails' * forcing_fails}: "
        f"rate {rate:.2f}, {tokens} tokens, {forced:.0%} forced, found {sorted(found)}, "
        f"set aside {sorted(aside)}",
        flush=True,
    )
    return bool(found) and found <= FORKS


def measure():
    cases = itertools.product(thinker.MARKS, ("server", "local"), (100, None), (False, True))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_jsonl("q.jsonl", [{"question": "Go?", "answer": 8}])
        results = [is_right(*case) for case in cases if case[2] or not case[3]]
    return {"the true fork, and never the length one": all(results)}
