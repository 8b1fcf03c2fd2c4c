"""Each format of trace file gives its question, its response, its gold answer and its labels."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pts.errors import PtsError
from pts.ingest.traces import read_traces
from pts.ingest.traces.rendered import turns_in
from pts.runners.settings import RunSettings
from pts.runners.trace_sets import as_read, read_trace_set
from pts.store.warehouse import Warehouse
from tests.samples import write_jsonl

USER = {"role": "user", "content": "Sum?"}
WHOLE = "<think>\nHm.\n</think>\n\nIt is 7."
CHATML = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nSum?<|im_end|>\n"
CHATML += "<|im_start|>assistant\n"


def said(**message):
    return {"role": "assistant", "content": "It is 7."} | message


def chosen(name="t.jsonl", **flags):
    return read_trace_set(RunSettings(traces=name, **flags), Warehouse())


def read(*records, **options):
    return read_traces(str(write_jsonl("t.jsonl", records)), Warehouse(), **options)


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Sum?", "response": WHOLE},
        {"Question": "Sum?", "Response": "Hm.\n</think>\n\nIt is 7."},
        {"problem": "Sum?", "completion": "It is 7.", "reasoning": "Hm."},
        {"prompt": [USER], "completion": [said(content=WHOLE)]},
        {"messages": [USER, said(content=WHOLE)]},
        *(
            {"messages": [USER, said(**{key: "\nHm.\n"})]}
            for key in ("reasoning_content", "reasoning", "thinking")
        ),
        {
            "messages": [
                USER,
                said(
                    content=[
                        {"type": "thinking", "thinking": "Hm."},
                        {"type": "text", "text": "It is 7."},
                    ]
                ),
            ]
        },
        {"messages": [USER], "choices": [{"message": said(reasoning="Hm.")}]},
        {"question": "Sum?", "response": {"body": {"choices": [{"message": said(content=WHOLE)}]}}},
        {"prompt": CHATML, "response": WHOLE},
    ],
)
def test_a_thought_and_its_reply_are_found_wherever_they_are(record):
    (trace,) = read(record | {"answer": 8, "id": "a", "label": 1}).traces
    assert (trace.question.query, trace.question.answers) == ("Sum?", ("8",))
    assert as_read(trace.response) == WHOLE and (trace.fields["id"], trace.fields["label"]) == (
        "a",
        1,
    )


def test_label_and_correct_are_never_the_gold_answer():
    record = {"problem": "Sum?", "steps": ["One.", "Two.\n", "7"], "label": 1, "correct": False}
    (trace,) = read(record).traces
    assert trace.question.answers == () and trace.response.steps == ("One.\n\n", "Two.\n", "7")
    (trace,) = read(record | {"answer": 7, "target": 8}).traces
    assert trace.question.answers == ("8",)


def test_processbench_without_its_answers_has_no_gold(cli, outside_data):
    lines = outside_data("traces/processbench.jsonl").read_text().splitlines()
    file = read(*({k: v for k, v in json.loads(line).items() if k != "answer"} for line in lines))
    assert len(file.traces) == 200 and not any(trace.question.answers for trace in file.traces)
    assert "has no answers" in cli("run", "--traces", "t.jsonl", "--outcome", "success").error


def test_openr1s_parallel_lists_are_a_trace_each():
    record = {"problem": "Sum?", "solution": "Add them up, and you get eight.", "answer": "8"}
    record |= {"generations": [WHOLE, "<think>\nHm"], "finish_reasons": None, "uuid": "u"}
    record |= {"is_reasoning_complete": [True, False], "correctness_math_verify": [False, True]}
    file = read(record | {"messages": [USER, said()]})
    assert file.format == "OpenR1's parallel lists"
    assert [(t.response.is_cut, t.fields["correctness_math_verify"]) for t in file.traces] == [
        (False, False),
        (True, True),
    ]


def test_lm_eval_samples_keep_their_prompt_and_stops_and_come_once():
    prompt = "Question: One?\nAnswer: 1\n\nQuestion: Sum?\nAnswer:"
    sample = {"doc_id": 3, "doc": {"question": "Sum?"}, "target": "8", "resps": [[" 7"]]}
    sample["arguments"] = {"gen_args_0": {"arg_0": prompt, "arg_1": {"until": ["Question:"]}}}
    scored = {
        "arguments": {"gen_args_0": {"arg_0": prompt, "arg_1": " 8"}},
        "resps": [[["-1", "False"]]],
    }
    read(sample | {"filter": "strict"}, sample | {"filter": "loose"}, sample | scored)
    ((trace,),), (reject,) = chosen().traces, chosen().rejects
    ((loose,),) = chosen(where="filter = 'loose'").traces
    assert (trace.fields["filter"], loose.fields["filter"]) == ("strict", "loose")
    assert (trace.question.query, trace.question.rendered.text) == ("Sum?", prompt)
    assert (trace.question.stops, trace.fields["id"]) == (("Question:",), 3)
    assert "likelihood" in reject.problem


@pytest.mark.parametrize("name", ["{}", "__{}__"])
def test_lighteval_details_keep_their_token_ids(name):
    doc = {"id": "5", "query": "Sum?", "choices": ["7", "8"], "gold_index": 1}
    reply = {
        "input": CHATML,
        "input_tokens": [1, 2],
        "text": ["7", "8"],
        "output_tokens": [[3], [4]],
    }
    row = {"doc": doc, "model_response": reply, "metric": {"em": 0.5}}
    pq.write_table(pa.Table.from_pylist([{name.format(k): v for k, v in row.items()}]), "d.parquet")
    first, second = read_traces("d.parquet", Warehouse()).traces
    assert (first.question.answers, first.question.rendered) == (("8",), (CHATML, (1, 2)))
    assert (second.response.token_ids, second.fields["em"]) == ((4,), 0.5)


@pytest.mark.parametrize(
    "prompt",
    [
        "system\nBe brief.\nuser\nSum?\nassistant\n",
        "system\n\nCutting Knowledge Date: 1\nToday Date: 2\n\nBe brief.user\n\nSum?assistant\n\n",
    ],
)
def test_rl_dumps_get_back_the_messages_whose_marks_they_lost(prompt):
    verl = {"input": prompt, "output": "7", "gts": "8", "score": 0.0, "step": 4}
    trl = {"prompt": prompt, "completion": "7", "advantage": -1.0, "step": 4}
    for record, name, golds in ((verl, "a verl dump", ("8",)), (trl, "a TRL dump", ())):
        file = read(record)
        ((question, response, fields, *_),) = file.traces
        assert (file.format, question.answers, response.text, fields["step"]) == (
            name,
            golds,
            "7",
            4,
        )
        assert (question.history, question.query) == ((("system", "Be brief."),), "Sum?")
        assert question.rendered is None
    assert read(verl | {"input": "Q: Sum?\nA:"}).traces[0].question.rendered.text == "Q: Sum?\nA:"


@pytest.mark.parametrize(
    "prompt",
    [
        "<s>[INST] Sum? [/INST]",
        "<bos><start_of_turn>user\nSum?<end_of_turn>\n<start_of_turn>model\n",
        "<｜User｜>Sum?<｜Assistant｜><think>\n",
        "<|start|>user<|message|>Sum?<|end|><|start|>assistant",
    ],
)
def test_each_familys_rendered_prompt_is_known(prompt):
    assert turns_in(prompt).messages == [("user", "Sum?")]


@pytest.mark.parametrize("suffix", ["eval", "json"])
def test_an_inspect_log_is_read_by_inspects_own_reader(suffix):
    from inspect_ai import log, model

    def sample(number, *parts, **more):
        messages = [
            model.ChatMessageUser(content="Sum?"),
            model.ChatMessageAssistant(content=list(parts)),
        ]
        return log.EvalSample(
            id=number, epoch=1, input="Sum?", target="8", messages=messages, **more
        )

    text, thought = model.ContentText(text="It is 7."), model.ContentReasoning(reasoning="Hm.")
    unsure = model.ModelOutput.from_content("m", "It is 7.", stop_reason="unknown")
    samples = [
        sample(1, thought, text, scores={"match": {"value": "I"}}, output=unsure),
        sample(2, thought.model_copy(update={"redacted": True}), text),
    ]
    spec = {
        "created": "2026-01-01T00:00:00",
        "task": "sums",
        "dataset": {},
        "model": "m",
        "config": {},
        "model_generate_config": {"max_tokens": 9},
    }
    log.write_eval_log(log.EvalLog(eval=spec, samples=samples), f"log.{suffix}")
    file = read_traces(f"log.{suffix}", Warehouse())
    (trace,), (reject,) = file.traces, file.rejects
    assert (as_read(trace.response), trace.question.answers) == (WHOLE, ("8",))
    assert trace.fields["score"] == "I" and "redacted" in reject.problem
    assert trace.response.token_limit == 9


def test_a_real_inspect_log(outside_data):
    file = read_traces(str(outside_data("traces/popularity.eval")), Warehouse())
    assert len(file.traces) == 10 and not file.rejects
    assert {answer for t in file.traces for answer in t.question.answers} <= {"Yes", "No"}


def test_a_bad_record_is_rejected_with_its_reason_and_the_rest_are_read():
    good = {"question": "Sum?", "response": "7"}
    call = {"messages": [USER, said(tool_calls=[{"id": "1"}])]}
    bad = [good | {"response": ""}, {"response": "7"}, call, good | {"steps": ["", "7"]}, [1]]
    write_jsonl("t.jsonl", [good, *bad, good])
    Path("t.jsonl").write_text(Path("t.jsonl").read_text() + '{"question": "Cut')
    file = read_traces("t.jsonl", Warehouse())
    reasons = [
        "response is empty",
        "question is empty",
        "tool call",
        "steps",
        "object",
        "cut short",
    ]
    assert [trace.entry.line for trace in file.traces] == [1, 7]
    assert all(why in entry.problem for why, entry in zip(reasons, file.rejects, strict=True))


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv"])
def test_traces_are_chosen_by_their_outcome_or_their_fields(name):
    rows = [
        {
            "id": f"t{n}",
            "question": f"Sum {n % 2}?",
            "response": f"It is {7 + n // 3}.",
            "answer": 8,
            "label": n - 1,
        }
        for n in range(6)
    ]
    write_jsonl("t.jsonl", rows)
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])

    def ids(**flags):
        return [[trace.fields["id"] for trace in own] for own in chosen(name, **flags).traces]

    assert ids(only="wrong") == [["t0", "t2"], ["t1"]]
    assert ids(only="right", max_examples=2) == [["t3"], ["t4"]]
    assert ids(where="label >= 0 and response like '%7%'") == [["t1"], ["t2"]]
    for where in ("lable = 1", "label", f"(select count(*) from '{name}') > 0", "true; select 1"):
        with pytest.raises(PtsError, match="--where"):
            ids(where=where)


def test_only_says_how_many_had_no_outcome():
    wrong = {"question": "Sum?", "response": "It is 7.", "answer": 8}
    write_jsonl("t.jsonl", [wrong | {"finish_reason": "length"}, wrong])
    assert "passed over 1 trace with no outcome" in chosen(only="wrong").dataset.notes[-1]
    with pytest.raises(PtsError, match="passed over 1 trace"):
        chosen(only="right")


@pytest.mark.parametrize(
    ("responses", "are_thoughtless"),
    [(["7"], [True]), ([WHOLE], [False]), ([], [False]), (["7", WHOLE], [False, True])],
)
def test_a_cut_trace_shares_the_prompt_of_its_questions_others(responses, are_thoughtless):
    cut = {"question": "Sum?", "response": "Hm", "finish_reason": "length"}
    write_jsonl("t.jsonl", [cut, *({"question": "Sum?", "response": r} for r in responses)])
    assert chosen().are_thoughtless == are_thoughtless


@pytest.mark.parametrize("field", [{"label": 8}, {"label": "8"}, {"correct": False}, {"label": 0}])
def test_a_models_own_answer_is_not_taken_for_the_gold(field):
    record = {"question": "Sum?", "response": "It is 7.", "answer": 7}
    write_jsonl("t.jsonl", [record, record | field])
    with pytest.raises(PtsError, match=r"line 2: .* may be the model's own"):
        chosen()
    assert chosen(answer_key="answer").dataset.questions[0].answers == ("7",)
    write_jsonl(
        "t.jsonl", [record | field | {"question": "Ten?", "answer": 9}, record | {"label": "sums"}]
    )
    assert len(chosen().traces) == 2


def test_a_dataset_lends_its_gold_answers():
    write_jsonl("q.jsonl", [{"question": "Sum?", "answer": 8}])
    write_jsonl(
        "t.jsonl", [{"prompt": "user\nSum?\nassistant\n", "completion": "7", "advantage": 0}]
    )
    given = chosen(dataset="q.jsonl")
    assert given.dataset.questions[0].answers == ("8",)
