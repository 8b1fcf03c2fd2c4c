"""Searching traces that were not sampled here."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from pts.ingest.questions import Question
from pts.ingest.traces.given import Response
from pts.ingest.traces.rendered import as_asked
from pts.runners.given_traces import encode_response, without_a_thought
from pts.runners.models.text import decode
from pts.runners.prompting import Prompter
from pts.runners.settings import RunSettings
from tests import thinker, toys
from tests.samples import write_jsonl
from tests.scale.mock_server import MockServer

LOST = "We ponder first. Then drop badly. Thus 7"
ASKED = {"question": "Go?", "answer": 8}


@pytest.fixture
def explain(cli, markov_folder):
    def run(records, *flags):
        source = records if isinstance(records, str) else write_jsonl("t.jsonl", records)
        result = cli("run", "--traces", source, "--model", markov_folder, *thinker.SAMPLER, *flags)
        assert result.code == 0, result.err
        return result

    return run


def found(sql):
    rows = sql("from pivotal_tokens where run_id = run_id_of('latest') order by position")
    return [(row["label"].strip(), row["is_positive"]) for row in rows]


def test_a_trace_goes_from_its_file_to_show_with_its_id_and_labels(explain, cli, sql):
    records = [ASKED | {"response": LOST, "id": "lost", "label": 1}, ASKED | {"response": " "}]
    result = explain([*records, ASKED | {"response": "We " * 600}])
    assert "read as responses in 'response'" in result.err and found(sql) == [("drop", False)]
    (trace,) = sql("from traces")
    assert (trace["source"], trace["source_id"], trace["success"]) == ("given", "lost", False)
    assert trace["token_probs"] == pytest.approx([1, 0.5, 1, 1, 0.5, 1, 1, 0.9, 1])
    assert sql("select (source_fields ->> 'label') as label from traces") == [{"label": "1"}]
    assert "the same next token 88% of the time" in result.out
    assert [(row["line"], row["reason"][:17]) for row in sql("from rejects order by line")] == [
        (2, "its response is e"),
        (3, "the text does not"),
    ]
    assert "This given answer (id lost) is wrong" in cli("show").out
    assert cli("replay").out == "exact\n"
    assert cli("regrade", "--pattern", "7").code == 0 and found(sql) == [("drop", True)]


def test_a_token_that_the_sampler_never_draws_is_measured_like_any_other(explain, sql):
    """The true move is from 0.9 to 0.1."""
    result = explain([ASKED | {"response": "We think first. Then carry properly. Thus 7"}])
    assert found(sql) == [("carry", True), ("Thus", False)]
    (odd,) = sql("from pivotal_tokens where trim(label) = 'Thus'")
    assert odd["delta_low"] < -0.8 < odd["delta_high"]
    assert "could never draw 1 of the 9 tokens" in result.out


def test_a_server_that_cannot_score_a_prompt_finds_the_same(explain, sql):
    with MockServer(toys.CHAIN) as server:
        at = ["--backend", "openai", "--base-url", server.url, "--served-model", "markov"]
        assert "by a sample" in explain([ASKED | {"response": LOST}], *at).out
    assert found(sql) == [("drop", False)]
    assert sql("from traces")[0]["mean_token_prob"] == pytest.approx(0.88, abs=0.08)


def test_a_users_steps_are_the_sentences_and_another_run_keeps_them(explain, sql):
    steps = ["We ponder first. Then drop badly.", "Thus", "7"]
    flags = ["--granularity", "sentence", "--skip-embeddings"]
    explain([ASKED | {"steps": steps, "id": "a", "label": 0}], *flags)
    explain("latest", *flags, "--seed", 1)
    assert [
        r["label"].strip() for r in sql("from sentences order by run_id, sentence_index")
    ] == steps * 2
    assert [row["position"] for row in sql("from thought_anchors")] == [0, 0]
    assert len(sql("select distinct token_ids, source_id from traces")) == 1
    assert sql("select distinct (source_fields ->> 'answer') as gold from traces") == [
        {"gold": "8"}
    ]


def test_the_greedy_trace_is_searched_with_the_samplers_own_probabilities(cli, sql):
    chain = toys.CHAIN | {"We": {"think": 1.0}, "Then": {"carry": 0.4, "drop": 0.6}}
    flags = [
        "--model",
        toys.save(toys.markov_model(chain), "m"),
        *thinker.SAMPLER,
        "--greedy-trace",
    ]
    cli("run", *flags, "--dataset", write_jsonl("q.jsonl", [ASKED]))
    (trace,) = sql("from traces")
    assert trace["completion"].split()[-4:] == ["badly.", "Thus", "7", toys.EOS]
    assert trace["source"] == "greedy" and trace["token_probs"][4] == pytest.approx(0.6)
    assert found(sql) == [("drop", False)]


def test_a_logs_stop_texts_end_the_rollouts_too(explain, sql):
    request = {"arg_0": "Go?", "arg_1": {"until": ["Hence", "Thus"]}}
    sample = {"doc_id": 0, "target": "8", "arguments": {"gen_args_0": request}}
    explain([sample | {"resps": [[" We ponder first. Then drop badly."]]}], "--pattern", "badly.$")
    ends = {row["text"].split()[-1] for row in sql("from rollouts where text <> ''")}
    assert ends == {"Hence", "Thus"} and found(sql) == [("drop", True)]


@pytest.mark.parametrize(("limit", "is_cut"), [(6, True), (30, False)])
def test_a_logged_response_as_long_as_its_limit_was_cut_off(explain, sql, limit, is_cut):
    request = {"arg_0": "Go?", "arg_1": {"max_gen_toks": limit}}
    sample = {"doc_id": 0, "target": "8", "arguments": {"gen_args_0": request}}
    result = explain([sample | {"resps": [[" We ponder first. Then drop badly."]]}])
    assert sql("from traces")[0]["completion"].endswith(toys.EOS) != is_cut
    assert "Questions: 1 of t.jsonl. Grader" in result.err


def test_a_rendered_prompt_is_never_templated_twice(smollm):
    prompter, today = Prompter.of(smollm, RunSettings()), datetime(2026, 1, 1)
    own = prompter.encode("Sum?", today=today)
    foreign = "<bos><start_of_turn>user\nSum?<end_of_turn>\n<start_of_turn>model\n"
    for text, ids in (
        (decode(smollm.tokenizer, own), ()),
        (decode(smollm.tokenizer, own), (7, 8)),
        (foreign, ()),
    ):
        question = Question("0", "Sum?", rendered=as_asked(text, ids)[1])
        assert prompter.of_question(question, today=today) == own
    raw = Question("0", "Sum?", rendered=as_asked("Q: Sum?\nA:")[1])
    assert decode(smollm.tokenizer, prompter.of_question(raw, today=today)) == "Q: Sum?\nA:"


def test_a_files_token_ids_are_used_if_they_spell_its_text(smollm):
    letters, stop = (
        tuple(smollm.tokenizer.convert_tokens_to_ids(list("the"))),
        smollm.tokenizer.eos_token_id,
    )
    for ids, length in (
        (letters, 4),
        ((*letters, stop, stop), 4),
        (letters[:2], 2),
        ((10**12,), 2),
    ):
        assert (
            len(encode_response(smollm, (1,), Response("the", token_ids=ids)).token_ids) == length
        )


@pytest.mark.parametrize("opens", [False, True])
def test_a_thought_gets_this_models_marks_once(smollm, opens):
    tokenizer = type(smollm.tokenizer).from_pretrained(smollm.model_id)
    tokenizer.chat_template = "{% if enable_thinking %}<think></think>{% endif %}"
    model, prompt = (
        replace(smollm, tokenizer=tokenizer),
        tuple(tokenizer.encode("A:" + "<think>\n" * opens)),
    )
    for response in (
        Response("8", thought="Hm."),
        Response("<think>\nHm.\n</think>\n\n8<|im_end|>"),
        Response("Hm.\n</think>\n\n8"),
        Response("analysisHm.assistantfinal8"),
    ):
        ids = prompt + encode_response(model, prompt, response).token_ids
        assert decode(tokenizer, ids) == "A:<think>\nHm.\n</think>\n\n8<|im_end|>"
    assert decode(tokenizer, without_a_thought(tokenizer, prompt)) == "A:<think>\n\n</think>\n\n"
    cut = encode_response(model, prompt, Response("<think>\nHm"))
    assert decode(tokenizer, prompt + cut.token_ids) == "A:<think>\nHm"


@pytest.mark.slow
def test_a_long_given_thought_has_room_though_the_model_is_brief(cli, sql):
    chain = thinker.chain_of(length=200) | {"<think>": {"briefly": 1.0}}
    fillers = [word for word in chain if word.startswith("w")]
    response = " ".join(["<think> slowly dropping", *fillers, "</think> Hence 7"])
    Path("t.json").write_text(str([ASKED | {"response": response}]).replace("'", '"'))
    cli("run", "--traces", "t.json", "--model", thinker.save(chain), *thinker.SAMPLER)
    assert found(sql) == [("dropping", False)] and not sql("from rollouts where is_forced")
