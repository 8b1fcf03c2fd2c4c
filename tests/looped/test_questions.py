"""A looped language model on ordinary questions: beside its base, in a chat, and through a lens."""

from pathlib import Path

import pytest
import torch
from tokenizers.processors import TemplateProcessing

from pts.runners.models.loading import LanguageModel
from tests import toys
from tests.looped.plain import ANSWERS, PROMPTS, ids_of, rows
from tests.samples import write_jsonl

WORDS = ["<unk>", toys.EOS, *"ABC", "A.", "B.", "C.", "Answer:", "<s>", "<user>", "<bot>"]
WORDS += [f"w{n}" for n in range(len(WORDS), 64)]
QUIZ = [
    {"question": f"w{20 + n} w{60 - n}", "choices": ["w12", f"w{13 + n}", "w63"], "answer": gold}
    for n, gold in enumerate("ABCABCABCABC")
]
TEMPLATE = "{% for m in messages %}<user> {{ m.content }} {% endfor %}<bot>{{ opening }}"
LOOPED = ["loop", "sweep", "--model", "m", "--loop-layers", 1, 3, "--loops", 2]


@pytest.fixture
def llamas():
    """Save a model that has a chat template. Return it, and one with blocks 1 and 2 twice."""
    tokenizer, module = toys.word_tokenizer(WORDS), toys.random_model("llama").module
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", None, [("<s>", 9)])
    tokenizer.chat_template = TEMPLATE
    toys.save(LanguageModel("m", module, tokenizer), "m")
    twice = toys.new_random_model("llama").module
    copies = [toys.new_random_model("llama").module.model.layers[n] for n in (1, 2)]
    twice.model.layers = torch.nn.ModuleList(
        [*twice.model.layers[:3], *copies, twice.model.layers[3]]
    )
    twice.config.num_hidden_layers = 6
    write_jsonl("quiz.jsonl", QUIZ)
    return module, twice


def picks(module, form):
    for row in QUIZ:
        options = " ".join(f"{k}. {text}" for k, text in zip("ABC", row["choices"], strict=True))
        words = form.format(f"{row['question']} {options} Answer:").split()
        logits = module(
            torch.tensor([[WORDS.index(word) for word in words]]), use_cache=False
        ).logits
        yield logits[0, -1, 2:5].log_softmax(0)


@pytest.mark.parametrize(
    ("flags", "form"),
    [
        pytest.param([], "<s> {}", marks=pytest.mark.slow),
        (["--prompt-format", "chat", "--system-prompt", "w40"], "<user> w40 <user> {} <bot>"),
    ],
)
def test_the_cost_of_looping_equals_that_of_an_unrolled_model(cli, llamas, flags, form):
    assert "Beside the base model" in cli(*LOOPED, "--dataset", "quiz.jsonl", *flags).out
    golds = torch.tensor(["ABC".index(row["answer"]) for row in QUIZ])
    base, twice = (torch.stack(list(picks(module, form))) for module in llamas)
    query = "select accuracy, base_accuracy, gained, lost, nll, top_answer_share from looping_cost"
    found = rows(f"{query} order by loop_index")
    for row, ours in zip(found, (base, twice), strict=True):
        now, then = ours.argmax(1) == golds, base.argmax(1) == golds
        expected = [now.sum() / 12, then.sum() / 12, (now & ~then).sum(), (then & ~now).sum()]
        expected += [-ours[range(12), golds].mean(), ours.argmax(1).bincount().max() / 12]
        assert row == pytest.approx([value.item() for value in expected], abs=1e-4)
    latest = "where run_id = run_id_of('latest')"
    assert rows(f"select avg(accuracy), avg(nll) from scored_examples {latest}") == [
        pytest.approx((found[1][0], found[1][4]))
    ]
    assert found[0][4] != pytest.approx(found[1][4])
    assert "Beside the base model" in written_report(cli)


def written_report(cli):
    assert cli("report", "latest", "--output", "report.md").code == 0
    return Path("report.md").read_text(encoding="utf-8")


def test_what_cannot_be_scored_is_refused(cli, llamas):
    for change, cause in [
        ({"choices": None}, "lists no options"),
        ({"answer": ["A", "B"]}, "needs one of A, B, C"),
        ({"system": "w20"}, "earlier messages"),
    ]:
        write_jsonl("bad.jsonl", [QUIZ[1], QUIZ[0] | change])
        assert cause in cli(*LOOPED, "--dataset", "bad.jsonl").error
    assert "either --tasks" in cli(*LOOPED).error
    assert "is for --dataset" in cli(*LOOPED, "--tasks", "t", "--against", "m").error
    assert "need --prompt-format chat" in cli(*LOOPED, "--system-prompt", "w20").error
    Path("m/chat_template.jinja").write_text(TEMPLATE + " <think>")
    tokenizer = toys.word_tokenizer([*WORDS[:-1], "<think>"])
    tokenizer.backend_tokenizer.save("m/tokenizer.json")
    assert (
        "opens <think>" in cli(*LOOPED, "--dataset", "quiz.jsonl", "--prompt-format", "chat").error
    )


def test_the_lens_equals_the_hidden_states_of_an_unrolled_model(cli, llamas):
    toys.save(toys.random_model("llama"), "m")
    tasks = [{"prompt": p, "answers": ANSWERS, "step_targets": ["w2", "w4"]} for p in PROMPTS]
    write_jsonl("t.jsonl", tasks)
    assert "by layer and loop" in cli(*LOOPED, "--tasks", "t.jsonl", "--lens").out
    (once, twice), expected = llamas, {}
    for example, prompt in enumerate(PROMPTS):
        for loop, module, layers in ((1, once, (0, 1, 2, 3)), (2, twice, (1, 2, 3))):
            seen = module(ids_of(prompt), output_hidden_states=True, use_cache=False).hidden_states
            states = [*map(module.model.norm, seen[-len(layers) : -1]), seen[-1]]
            for layer, state in zip(layers, states, strict=True):
                expected[str(example), loop, layer] = module.lm_head(state[0, -1])
    found = rows("select example_id, loop_index, layer, top_token, final_prob from loop_lens")
    assert {row[:3]: (row[3], row[4]) for row in found} == {
        place: (
            toys.random_model("llama").tokenizer.decode(logits.argmax()),
            pytest.approx(logits[2:5].softmax(0)[2].item(), abs=1e-4),
        )
        for place, logits in expected.items()
    }
    summary = rows("select loop_index, layer, intermediate_accuracy from lens_by_loop")
    assert len(summary) == 7
    for loop, layer, accuracy in summary:
        chosen = [expected[str(n), loop, layer][2:5].argmax().item() for n in range(3)]
        assert accuracy == chosen.count((0, 2)[loop - 1]) / 3


def test_the_lens_has_no_figure_for_a_loop_past_the_last_step(cli, llamas):
    toys.save(toys.random_model("llama"), "m")
    write_jsonl("t.jsonl", [{"prompt": PROMPTS[0], "answers": ANSWERS, "step_targets": ["w2"]}])
    printed = cli(*LOOPED, "--tasks", "t.jsonl", "--lens").out
    heading = printed.partition("own step (%), by layer and loop:\n")[2].splitlines()[0]
    assert heading.split() == ["layer", "1"]
    assert rows("select _percent(null), _percent(0.001), _percent(0.999)") == [(None, 1, 99)]
    assert "The lens, by layer and loop" in written_report(cli)
