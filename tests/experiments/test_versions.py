"""The text and tokens of each edit, under a real tokenizer."""

from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pts.runners.backends.openai.model import ServedModel
from pts.runners.experiments.choosing import Plan
from pts.runners.experiments.versions import Spelling
from pts.runners.models.text import decode, decode_with_offsets
from pts.runners.places import UnverifiableError
from pts.runners.settings import BackendSettings
from tests import simulation

TEXT = "First add them. So 9 + 8 = 18 🙂.\n\nThat is surely all"


@cache
def spelling():
    model = ServedModel.load(BackendSettings())
    prompt = tuple(model.tokenizer.encode("Add.\n"))
    # "surely" is in two tokens here, as the sampler may write it and no encoding would.
    pieces = map(model.tokenizer.encode, (TEXT[:-6], TEXT[-6:], "<|im_end|>"))
    ids = (*prompt, *(token for piece in pieces for token in piece))
    text, offsets = decode_with_offsets(model.tokenizer, ids, start=len(prompt))
    trace = simulation.trace_of((), text=text, offsets=offsets)
    trace = replace(trace, token_ids=ids, prompt_length=len(prompt), finish_reason="stop")
    return Spelling.of(trace, model, prompt)


def plan(start, end, edit, text="", kept_end=None):
    ids = dict.fromkeys(("name", "run_id", "trace_id", "event_id", "canonical_answer"))
    return Plan(
        **ids,
        token_start=0,
        token_end=0,
        start=start,
        end=end,
        edit=edit,
        text=text,
        kept_end=kept_end,
    )


def read(ids):
    return decode(spelling().model.tokenizer, ids)


@pytest.mark.parametrize(
    ("edit", "at", "text", "kept", "original", "edited"),
    [
        ("replace", " add", "sum", None, "First add", "First sum"),
        ("replace", "add", " sum", None, "First add", "First sum"),
        ("replace", " add", ",", None, "First add", "First,"),
        ("replace", "dd", "rrange", None, "First add", "First arrange"),
        ("replace", "18", "17", None, "= 18", "= 17"),
        ("replace", "🙂", "😀", ".", "18 🙂.", "18 😀."),
        ("replace", " So 9 + 8 = 18 🙂.\n\n", "It is 17.", None, "🙂.\n\n", "them. It is 17.\n\n"),
        ("replace", "<|im_end|>", " right?", None, "all<|im_end|>", "all right?"),
        ("replace", "<|im_end|>", "right?", None, "all<|im_end|>", "all right?"),
        ("insert", " So", "Wait.", None, "add them.", "add them. Wait."),
        ("insert", "So", "Wait.", "9", "them. So 9", "them. Wait. So 9"),
        ("insert", "That", "No.", "is", "\n\nThat is", "\n\nNo. That is"),
        ("insert", "First", "Hm.", "add", "First add", "Hm. First add"),
        ("insert_after", "them.", "Wait.", None, "add them.", "add them. Wait."),
        ("insert_after", "all", "right", None, "surely all", "surely all right"),
        ("insert_after", "add", ",", "them", "add them", "add, them"),
        ("delete", " So 9 + 8 = 18 🙂.\n\n", "", None, "🙂.\n\n", "add them."),
        ("delete", " So 9 + 8 = 18 🙂.\n\n", "", "That", "🙂.\n\nThat", "add them.\n\nThat"),
        ("delete", "First", "", "them", "First add them", "add them"),
        ("delete", "dd", "", "them", "First add them", "First a them"),
        ("delete", "add", "", "So", "First add them. So", "First them. So"),
    ],
)
def test_an_edit_reads_as_a_person_would_type_it(edit, at, text, kept, original, edited):
    whole = spelling().text
    start = whole.index(at, 5)
    end = start + len(at)
    kept_end = kept and whole.index(kept, start if edit == "insert" else end) + len(kept)
    before, after, _ = spelling().versions(plan(start, end, edit, text, kept_end))
    assert (read(before)[-len(original) :], read(after)[-len(edited) :]) == (original, edited)
    assert before == spelling().ids[: len(before)]


@given(
    st.integers(0, 30),
    st.integers(1, 8),
    st.sampled_from(["replace", "insert", "insert_after", "delete"]),
)
def test_only_the_place_changes_and_the_rest_keeps_its_sampled_tokens(start, length, edit):
    own, new = spelling(), "" if edit == "delete" else "XY"
    try:
        before, after, shared = own.versions(
            plan(5 + start, 5 + start + length, edit, new, 5 + len(TEXT))
        )
    except UnverifiableError:
        assert edit == "delete" and not TEXT[start : start + length].strip()
        return
    cut = {"insert": (start, start), "insert_after": (start + length,) * 2}.get(
        edit, (start, start + length)
    )
    assert "".join(read(after).split()) == "".join((TEXT[: cut[0]] + new + TEXT[cut[1] :]).split())
    assert (
        before == own.ids[:-1] and after[:shared] == before[:shared] and after[-3:] == before[-3:]
    )
