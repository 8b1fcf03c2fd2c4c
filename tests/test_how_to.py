"""The tutorial, as it is written, on the real model that it names."""

import re
from pathlib import Path

from tests.generated import ROOT
from tests.samples import read_jsonl
from tests.test_docs import blocks, pts_lines

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


def test_it_goes_from_a_search_to_an_experiment_and_an_export(cli, sql):
    Path("trace.json").write_text(re.search(r"echo '(.*)' > trace.json", PAGE, re.DOTALL)[1])
    printed = {}
    for _, name, *flags in pts_lines("".join(blocks("sh", PAGE))):
        result = cli(name, *flags)
        assert result.code == 0, result.err
        printed[name] = result.out
    assert "lost at the token «8»" in printed["show"] and Path("report.html").exists()
    (edit,), (again,) = sql("from experiments where edit is not null"), sql("from remeasured")
    assert (edit["label"], edit["prob_before"] < 0.1) == ("8", True)
    assert (again["label"], again["verdict"]) == ("8", "lowers")
    ((pair,), (steps,)) = read_jsonl("pairs.jsonl"), read_jsonl("steps.jsonl")
    assert (pair["prompt"][-9:], pair["chosen"], pair["rejected"]) == ("9 + 8 = 1", "7", "8")
    assert steps["labels"][-2:] == [True, False]
