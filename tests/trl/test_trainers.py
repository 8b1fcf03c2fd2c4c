"""TRL's own trainers on our exports. `make test-trl` installs it, and runs these."""

import random
import re
import statistics
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from tokenizers import processors

import pts
from tests import toys
from tests.every_kind import command
from tests.generated import ROOT
from tests.samples import legacy_token, read_jsonl, write_jsonl

pytestmark = pytest.mark.trl

PAGE = (ROOT / "docs" / "how-to" / "export.md").read_text(encoding="utf-8")
PROGRAMS = dict(
    zip(("dpo", "kto", "stepwise"), re.findall(r"```py\n(.*?)```", PAGE, re.S), strict=True)
)
# "think hard" is one token, which encoding the text again would never give.
CHAIN = toys.CHAIN | {"We": {"think hard": 1.0}, "think hard": {"first.": 1.0}, "<s>": {"We": 1.0}}
BOS, EOS = list(CHAIN).index("<s>"), list(CHAIN).index(toys.EOS)


@pytest.fixture
def exported():
    """The model opens each text with BOS, and one question has 1,100 tokens."""
    model = toys.markov_model(CHAIN, max_position_embeddings=2048, num_hidden_layers=1)
    model.tokenizer.bos_token, model.tokenizer.pad_token = "<s>", "<unk>"
    model.tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    toys.save(model, "my-model")
    write_jsonl("q.jsonl", [{"question": "Go " * n, "answer": 8} for n in (1, 1100)])
    flags = ["--granularity", "all", "--skip-embeddings", "--max-generations", 6]
    command("run", "--model", "my-model", "--dataset", "q.jsonl", *toys.UNTRUNCATED, *flags)
    for line in re.findall(r"(?m)^pts (export .*)", PAGE)[:3]:
        command(*line.split())
    return [ids for (ids,) in pts.connect().sql("select token_ids from traces").fetchall()]


def trained(form):
    if form == "stepwise":
        pytest.importorskip("trl.experimental.prm", reason="TRL has no PRM trainer after 1.13")
    exec(PROGRAMS[form], found := {})
    assert found["trainer"].state.global_step > 0
    return found["trainer"], list(found["rows"])


def seen_by(trainer):
    """Yield each sequence of the trainer's own batches, with its scored tokens."""
    for batch in trainer.get_train_dataloader():
        scored = batch["completion_mask"] if "completion_mask" in batch else batch["labels"] >= 0
        for ids, real, own in zip(batch["input_ids"], batch["attention_mask"], scored, strict=True):
            yield ids[real.bool()].tolist(), ids[own.bool()].tolist()


@pytest.mark.parametrize("form", PROGRAMS)
def test_each_trainer_sees_the_sampled_tokens_and_no_others(exported, form):
    trainer, rows = trained(form)
    if form == "stepwise":
        steps = [(row["prompt_ids"], row["completions_ids"]) for row in rows]
        expected = [(sum(own, prompt), [ids[-1] for ids in own]) for prompt, own in steps]
        labels = [[label for label in row["labels"] if label >= 0] for row in trainer.train_dataset]
        assert labels == [row["labels"] for row in rows]
    else:
        keys = ("chosen_ids", "rejected_ids") if form == "dpo" else ("completion_ids",)
        expected = [(row["prompt_ids"] + row[key], row[key]) for row in rows for key in keys]
    seen = list(seen_by(trainer))
    assert sorted(seen) == sorted(expected) and max(len(ids) for ids, _ in seen) > 1024
    for ids, scored in seen:
        assert (ids[0], ids.count(BOS), EOS in ids) == (BOS, 1, False)
        sampled = ids[: -len(scored)] if form == "dpo" else ids
        assert sampled in [trace[: len(sampled)] for trace in exported]


def test_by_itself_the_dpo_trainer_sees_something_else(exported):
    from trl import DPOConfig, DPOTrainer

    rows = Dataset.from_list(read_jsonl("pairs.jsonl"))
    seen = list(
        seen_by(DPOTrainer("my-model", args=DPOConfig("out", bf16=False), train_dataset=rows))
    )
    assert 0 < len(seen) < 2 * len(rows)
    assert all(ids[:2] == [BOS, BOS] and scored[-1] == EOS for ids, scored in seen)


def test_a_limit_or_a_tokenizer_that_would_spoil_rows_is_refused(exported):
    from transformers import AutoTokenizer
    from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer

    rows, own = (
        Dataset.from_list(read_jsonl("pairs.jsonl")),
        AutoTokenizer.from_pretrained("my-model"),
    )

    def build(trainer, config, tokenizer=own, rows=rows, **options):
        args = config("out", bf16=False, **options)
        return pts.trl_trainer(
            trainer, "my-model", args=args, processing_class=tokenizer, train_dataset=rows
        )

    with pytest.raises(pts.PtsError, match="max_length 500 would cut"):
        build(DPOTrainer, DPOConfig, max_length=500)
    with pytest.raises(pts.PtsError, match="another tokenizer"):
        build(DPOTrainer, DPOConfig, toys.word_tokenizer(sorted(CHAIN)))
    with pytest.raises(pts.PtsError, match="changed without them"):
        build(DPOTrainer, DPOConfig, rows=rows.map(lambda row: {"chosen": row["rejected"]}))
    with pytest.raises(pts.PtsError, match="--format kto"):
        build(KTOTrainer, KTOConfig)
    write_jsonl("old.jsonl", [legacy_token(" carry", pivot_context="<s> We")])
    command("export", "--format", "kto", "--input-path", "old.jsonl", "--output", "k.jsonl")
    trainer = build(KTOTrainer, KTOConfig, rows=Dataset.from_list(read_jsonl("k.jsonl")))
    assert list(seen_by(trainer)) == [([BOS, 1, 6], [6])]


def success_after_training(chain, pairs):
    """Only the head learns, so the model stays a Markov chain, whose success is exact."""
    from trl import DPOConfig, DPOTrainer

    model, words = toys.markov_model(chain, num_hidden_layers=1), list(chain)
    model.module.model.requires_grad_(False)
    args = DPOConfig(
        "out",
        bf16=False,
        max_steps=30,
        learning_rate=0.01,
        per_device_train_batch_size=32,
        gradient_checkpointing=False,
        save_strategy="no",
        disable_tqdm=True,
    )
    pts.trl_trainer(
        DPOTrainer,
        model.module,
        ref_model=toys.markov_model(chain, num_hidden_layers=1).module,
        args=args,
        processing_class=model.tokenizer,
        train_dataset=Dataset.from_list(pairs),
    ).train()
    with torch.no_grad():
        table = model.module(torch.arange(len(words))[:, None]).logits[:, 0].double().softmax(-1)
    table[[words.index(end) for end in "78"]] = torch.eye(len(words)).double()[
        [words.index(end) for end in "78"]
    ]
    return float(table.matrix_power(64)[0, words.index("8")])


def at_a_random_place(pair, chain, traces, rng):
    """Return a pair of two words that could follow some other prefix of a searched trace."""
    words = list(chain)
    prefixes = [ids[:n] for ids, start in traces for n in range(start, len(ids))]
    prefix = rng.choice([ids for ids in prefixes if len(chain[words[ids[-1]]]) > 1])
    two = rng.sample(list(chain[words[prefix[-1]]]), 2)
    ids = {
        f"{key}_ids": [words.index(word)]
        for key, word in zip(("chosen", "rejected"), two, strict=True)
    }
    texts = {
        "chosen": f" {two[0]}",
        "rejected": f" {two[1]}",
        "prompt": " ".join(words[n] for n in prefix),
    }
    return pair | ids | texts | {"prompt_ids": prefix}


def test_our_pairs_raise_the_exact_chance_of_success_and_random_ones_do_not(capsys):
    ours, randoms = [], []
    write_jsonl("q.jsonl", [{"question": f"Go {n}?", "answer": 8} for n in range(3)])
    for seed in range(8):
        rng = random.Random(seed)
        chain, folder = toys.random_chain(rng, length=10), f"w{seed}"
        flags = ["--model", toys.save(toys.markov_model(chain), f"m{seed}"), "--dataset", "q.jsonl"]
        command(
            "run",
            *flags,
            *toys.UNTRUNCATED,
            "--min-prob",
            0,
            "--max-prob",
            1,
            "--max-generations",
            4,
            "--warehouse",
            folder,
        )
        command("export", "--format", "dpo", "--output", "p.jsonl", "--warehouse", folder)
        pairs, before = read_jsonl(Path("p.jsonl")), toys.success_probability("<unk>", chain)
        traces = pts.connect(folder).sql("select token_ids, prompt_length from traces").fetchall()
        ours.append(success_after_training(chain, pairs) - before)
        for _ in range(4):
            moved = [at_a_random_place(pair, chain, traces, rng) for pair in pairs]
            randoms.append(success_after_training(chain, moved) - before)
    error = statistics.stdev(randoms) / len(randoms) ** 0.5
    with capsys.disabled():
        print(
            f"\nOur pairs: {statistics.mean(ours):+.3f}, from {min(ours):+.3f} to {max(ours):+.3f}."
            f" Random places: {statistics.mean(randoms):+.3f} ± {1.96 * error:.3f}."
        )
    assert min(ours) > 0.05
    assert statistics.mean(randoms) < min(2 * error, statistics.mean(ours) / 4)
