import json
from pathlib import Path

import pytest

import pts


@pytest.mark.parametrize(
    ("label", "granularity", "category"),
    [
        (" Wait", "token", "self_correction"),
        ("Wait, let me verify.", "sentence", "self_correction"),
        ("waiter", "token", None),
        ("Let me check", "sentence", "verification"),
        ("Break it down", "sentence", "decomposition"),
        ("3 x 4", "sentence", "computation"),
        (" =", "token", "computation"),
        ("#### 4", "sentence", "final_answer"),
        ("\\boxed{4}", "sentence", "final_answer"),
        ("Ġverif", "latent", "verification"),
        ("verif", "token", None),
        ("ver", "latent", None),
    ],
)
def test_labels_take_the_first_matching_category(label, granularity, category):
    assert pts.classify_event_label(label, granularity) == category
    assert category is None or category in pts.CATEGORIES


def test_a_lexicon_file_replaces_the_table(tmp_path, monkeypatch):
    Path("lexicon.json").write_text(json.dumps({"fruit": [r"\bapples?\b"]}))
    monkeypatch.setenv("PTS_CATEGORY_LEXICON", str(tmp_path / "lexicon.json"))
    assert pts.classify_event_label("Two Apples") == "fruit"
    assert pts.classify_event_label("Wait") is None


@pytest.mark.parametrize("content", ["{", "[]", '{"a": "wait"}', '{"a": ["("]}'])
def test_a_bad_lexicon_is_an_error(content, tmp_path, monkeypatch):
    Path("lexicon.json").write_text(content)
    monkeypatch.setenv("PTS_CATEGORY_LEXICON", str(tmp_path / "lexicon.json"))
    with pytest.raises(pts.PtsError, match="PTS_CATEGORY_LEXICON"):
        pts.classify_event_label("x")
