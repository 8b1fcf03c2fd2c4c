"""A cut thought is not a wrong answer: the automatic budget, forcing, and each family's marks."""

import contextlib
import random
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import pts
from pts.runners.backend import Completion
from pts.runners.budget import LONGEST, find_budget
from pts.runners.prose import split_sentences
from pts.runners.thinking import HARMONY, THINK, closing_text, reply_of, thought_of, written
from pts.store.comparison import compare_run
from pts.store.warehouse import Warehouse
from tests import thinker
from tests.samples import write_jsonl
from tests.simulation import finished

THOUGHTS = {
    "<think>\nSo. It is 7": "\n</think>\n\n",
    "<|channel>thought\nSo. It is 7": "<channel|>",
    "[THINK]So. It is 7": "[/THINK]",
    "<|channel|>analysis<|message|>So. It is 7": HARMONY.end,
}


@pytest.fixture
def search(cli):
    write_jsonl("q.jsonl", [{"question": "Go?", "answer": 8}])

    def run(chain, *flags, on_a_server=False):
        given = ["--model", thinker.save(chain), "--dataset", "q.jsonl", *thinker.SAMPLER]
        with thinker.Server(chain) if on_a_server else contextlib.nullcontext() as server:
            at = ["--backend", "openai", "--base-url", server.url] if server else []
            given += [*at, "--served-model", "markov"] if server else []
            result = cli("run", *given, "--max-generations", 6, *flags)
        assert result.code == 0, result.err
        return result

    return run


def words_of(rows):
    return {row["label"].strip() for row in rows}


@pytest.mark.parametrize(
    ("family", "on_a_server", "budget"),
    [
        ("think", False, None),
        ("gpt-oss", False, 100),
        ("gpt-oss", True, None),
        ("think", True, 100),
    ],
)
def test_the_true_fork_is_found_and_the_length_fork_is_not(
    search, sql, family, on_a_server, budget
):
    """`make bench ONLY=thinking` has all eight cases, with a thought of 900 tokens."""
    flags = ["--max-new-tokens", budget] if budget else []
    search(thinker.chain_of(family, 280), *flags, on_a_server=on_a_server)
    written_words = {word for row in sql("from traces") for word in row["text"].split()}
    pivots = sql("from pivotal_tokens where trim(label) not in ('7', '8')")
    forks = written_words & {*thinker.CARRIES, *thinker.DROPS}
    assert words_of(pivots) == forks and {"briefly", "slowly"} <= written_words
    for pivot in pivots:
        is_cut = bool(budget) and pivot["label"].endswith("ing")
        assert abs(pivot["prob_delta"]) == pytest.approx(0.4, abs=0.25)
        assert pivot["forced_before"] == pivot["forced_after"] == is_cut
        assert (pivot["part"], pivot["is_set_aside"]) == ("thought", False)
    (question,) = sql("from questions")
    assert question["baseline_prob"] == pytest.approx(0.5, abs=0.2)
    assert question["max_new_tokens"] == (budget or round(1.5 * 284))
    assert question["forced_rollouts"] == question["truncated_rollouts"]
    assert bool(question["forced_rollouts"]) == bool(budget)
    for row in sql("from rollouts where is_forced limit 5"):
        closing = thinker.MARKS[family][1]
        assert re.fullmatch(
            rf"\s*{re.escape(closing)}\s*The final answer is [78]", row["forced_text"]
        )


def test_a_fork_that_only_forcing_makes_is_no_headline(search, cli, sql):
    flags = ["--max-new-tokens", 30, "--min-prob", 0, "--prob-threshold", 0.15]
    printed = search(thinker.chain_of(length=40, forcing_fails=True), *flags).out
    aside = sql("from pivotal_tokens where rests_on_forcing")
    assert "briefly" in words_of(aside) <= {"briefly", "slowly"}
    assert {row["effect_size"] for row in aside} == {0}
    assert f"Set aside: {len(aside)} more" in printed and "« briefly»" not in printed
    cli("export", "--format", "pivotal_tokens", "--output-path", "out.jsonl")
    exported = {event.label.strip() for event in pts.EventStorage("out.jsonl")}
    ranked = {event.label.strip() for event in pts.EventStorage("warehouse").most_important(99)}
    assert exported == ranked and ranked & {"carry", "drop"} and not ranked & words_of(aside)
    assert "set aside" in cli("show", "--top", 6).out
    assert cli("replay").out == "exact\n"
    cli("regrade", "--oracle", "math")
    assert len(sql("from pivotal_tokens where rests_on_forcing")) == 2 * len(aside)


def test_counting_a_cut_rollout_as_wrong_is_a_choice(search, sql):
    flags = ["--max-new-tokens", 30, "--min-prob", 0, "--when-cut", "wrong"]
    search(thinker.chain_of(length=40), *flags)
    cut = sql("select distinct success, is_forced from rollouts where finish_reason = 'length'")
    assert cut == [{"success": False, "is_forced": False}]
    assert "briefly" in words_of(sql("from pivotal_tokens where not is_set_aside"))


def test_the_forced_curve_says_what_the_model_would_answer_after_each_sentence(search, cli, sql):
    search(thinker.chain_of(length=40), "--forced-curve", "--max-generations", 2)
    points = sql("from forced_answers join traces using (trace_id)")
    assert len(points) >= 6 and {point["rollouts"] for point in points} == {50}
    for point in points:
        carries = "carry" in point["text"]
        assert point["prob_low"] - 0.05 < (0.9 if carries else 0.1) < point["prob_high"] + 0.05
        assert point["answer"] == ("8" if carries else "7")
    assert re.search(r"if stopped {10,}[▁▂▇█]+ [01]\.\d\d\n", cli("show").out)


@pytest.mark.slow
def test_a_budget_that_is_used_up_and_raised_gives_the_uninterrupted_run(search, sql):
    """So does a dry run. Both stop among forced answers and the pieces that fix a budget."""
    for name, flags in (("automatic", []), ("cut", ["--max-new-tokens", 30])):
        chain, flags = thinker.chain_of(length=40), [*flags, "--batch-size", 16]
        search(chain, *flags, "--warehouse", name)
        ((run_id, tokens),) = (
            pts.connect(name).sql("select run_id, tokens from run_costs").fetchall()
        )
        guess = re.search(r"about ([\d,]+) tokens", search(chain, *flags, "--dry-run").out)[1]
        assert 0.5 < int(guess.replace(",", "")) / tokens < 2
        assert (
            "Repeat the command with a higher"
            in search(chain, *flags, "--max-tokens", tokens // 2).out
        )
        (cost,) = sql(f"from run_costs where run_id = '{run_id}'")
        assert cost["run_status"] == "stopped" and tokens / 4 < cost["tokens"] <= tokens // 2
        assert f"Sampled {tokens:,} tokens in" in search(chain, *flags, "--max-tokens", tokens).out
        assert compare_run(Warehouse(name), Warehouse(), run_id).difference is None


def budget_for(lengths, text, window=None, given=0):
    """Return the budget, and the tokens that finding it took."""
    spent = []

    def extend(starts, limit):
        yield from ()
        spent.extend(min(lengths[n], limit) - len(s.token_ids) for n, s in starts.items())
        ends = {n: "stop" if lengths[n] <= limit else "length" for n in starts}
        return {n: Completion(range(min(lengths[n], limit)), (), ends[n]) for n in starts}

    tokenizer = SimpleNamespace(decode=lambda ids, **_: "".join(map(text, ids)))
    model = SimpleNamespace(context_window=window, tokenizer=tokenizer)
    budget = finished(find_budget(extend, model, (), (), count=len(lengths), given=given))
    return budget.tokens, sum(spent)


def test_a_model_that_ends_its_answers_is_seldom_cut():
    chance = random.Random(0)
    worlds = [
        lambda: round(chance.lognormvariate(5, 1)),
        lambda: round(chance.lognormvariate(8.5, 0.6)),
        lambda: round(chance.paretovariate(1.5) * 100),
        lambda: chance.choice([20] * 9 + [9000]),
    ]
    for length in worlds:
        pilots = [[length() for _ in range(50)] for _ in range(20)]
        budgets = [budget_for(pilot, lambda n: "<think>")[0] for pilot in pilots]
        cut = [length() > budget for budget in budgets for _ in range(200)]
        assert sum(cut) / len(cut) < 0.05 and max(budgets) <= LONGEST
    assert budget_for([3000] * 50, lambda n: "<think>", window=2048)[0] < 2048


@pytest.mark.parametrize(("given", "budget"), [(100, 400), (2000, 3000)])
def test_a_rollout_from_a_given_traces_end_has_room_for_a_whole_answer(given, budget):
    assert budget_for([200] * 50, str, given=given)[0] == budget


def test_a_model_that_never_ends_costs_only_a_few_long_rollouts():
    lengths = [30, 10**9] * 25
    budget, spent = budget_for(lengths, lambda n: f" Step {n}.")
    assert budget == 64 and spent < 25 * 600 + 3 * 1024
    budget, spent = budget_for(lengths, lambda n: "<think>")
    assert budget == 64 and spent < 25 * 600 + 3 * LONGEST


@pytest.mark.parametrize("cut", THOUGHTS)
def test_each_familys_thought_is_closed_in_its_own_way(cut):
    assert closing_text(cut) == THOUGHTS[cut] and reply_of(cut) == ""
    whole = f"{cut}{THOUGHTS[cut]}It is 8. Done"
    assert (closing_text(whole), thought_of(whole)) == ("", "So. It is 7")
    first, last_of_the_thought, *reply = split_sentences(whole)
    assert first.endswith("So.") and last_of_the_thought == f"It is 7{THOUGHTS[cut]}".strip()
    assert reply == ["It is 8.", "Done"]
    assert written(whole, None, THINK) == "<think>\nSo. It is 7\n</think>\n\nIt is 8. Done"


def test_gpt_oss_is_taken_to_its_final_channel_from_any_token():
    message = "<|channel|> analysis <|message|> Hm <|end|> <|start|> assistant"
    tokens = f"{message} {message} <|channel|> final <|message|>".split()
    for count in range(1, len(tokens) + 1):
        cut = "".join(tokens[:count])
        shape = rf"({re.escape(HARMONY.opening)}(Hm)?<\|end\|><\|start\|>assistant)*"
        assert re.fullmatch(shape + re.escape(HARMONY.closing), cut + closing_text(cut))


def test_template_arguments_reach_the_template_or_are_refused(search, cli, sql):
    chain = thinker.chain_of(length=30)
    Path(thinker.save(chain), "chat_template.jinja").write_text(
        "{{ messages[0].content }}{% if enable_thinking is false %} <think> </think>{% endif %}"
    )
    search(chain, "--template-arg", "enable_thinking=False", "--max-generations", 1)
    assert sql("from traces")[0]["completion"].split()[0] == "Hence"
    flags = ["--model", "thinker", "--dataset", "q.jsonl", "--template-arg", "enable_thinkin=false"]
    assert "take no --template-arg enable_thinkin" in cli("run", *flags).error


def test_a_bank_has_room_for_a_long_thought(cli, sql):
    write_jsonl("q.jsonl", [{"question": "Go?", "answer": 8}])
    flags = ["--model", thinker.save(thinker.chain_of(length=600)), "--dataset", "q.jsonl"]
    cli("sample", *flags, *thinker.SAMPLER, "--num-samples", 8)
    samples = sql("select len(token_ids) as length, finish_reason from samples")
    assert {tuple(row.values()) for row in samples} == {(24, "stop"), (604, "stop")}
