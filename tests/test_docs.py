import json
import re
import shlex
from pathlib import Path

import pytest

import pts
from pts import sql
from pts.cli.options import join_repeated_values
from tests import toys
from tests.generated import GENERATED, ROOT, commands, examples_of
from tests.samples import legacy_anchor, legacy_token, write_jsonl

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", *(page for page in MANUAL if page not in GENERATED)]
README = PAGES[0].read_text(encoding="utf-8")
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
COMMANDS = dict(commands())
TOY_TRACE = {"response": "We think first. Then drop badly. Thus 7", "answer": 8}


def blocks(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def pts_lines(script):
    """Yield the words of each pts command, up to any pipe or redirection."""
    for line in re.findall(r"(?m)^pts .*", script.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        yield words[: min([*(words.index(w) for w in words if w in ("|", ">", "<")), len(words)])]


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text(encoding="utf-8") == GENERATED[path](), "run `make docs`"


def test_the_readmes_commands_and_the_demos_run(cli, markov_flags, markov_folder):
    """A toy stands in for the model."""
    recipe = re.search(r"\ndemo:.*?\n\n", (ROOT / "Makefile").read_text(), re.DOTALL)[0]
    old = {"model_id": str(markov_folder), "query": "<unk>"}
    pivot = {
        "pivot_context": "<unk> We think first. Then",
        "pivot_token_id": list(toys.CHAIN).index("carry"),
    }
    write_jsonl("pivotal_tokens.jsonl", [legacy_token(" carry", **old | pivot)])
    write_jsonl("thought_anchors.jsonl", [legacy_anchor(**old)])
    trace = json.loads(re.search(r"echo '(.*)' > trace.jsonl", README)[1])
    write_jsonl("trace.jsonl", [trace | TOY_TRACE])
    lines = list(pts_lines(recipe.replace("\t$(BIN)/", "") + "".join(blocks("sh", README))))
    assert len(lines) >= 10
    for _, name, *flags in lines:
        toy = [*markov_flags, "--max-examples", 1] if name == "run" else []
        if "--traces" in flags:
            toy = ["--model", markov_folder, *toys.UNTRUNCATED]
        result = cli(name, *flags, *toy)
        assert result.code == 0 and result.out, (name, result.err)
    written = ("report.html", "pairs.jsonl", "steps.jsonl", "curve.pdf", "tokens.parquet")
    assert all(Path(name).exists() for name in written)


def test_the_queries_and_programs_run(cli, markov_flags):
    cli("sample", *markov_flags)
    cli("run", *markov_flags, "--granularity", "all", "--link-threshold", 0)
    cli("loop", "train", "--output", "tiny", "--steps", 1)
    cli("tasks", "pointer", "--seed", 1, "--output", ".", "--train-rows", 1, "--test-rows", 8)
    cli("loop", "sweep", "--model", "tiny", "--tasks", "test.jsonl", "--terminal")
    queries, programs, connection = blocks("sql", TEXT), blocks("python", TEXT), pts.connect()
    assert len(queries) > 8 and programs
    for query in queries:
        assert connection.sql(query).fetchall(), query
    for program in programs:
        exec(program, {})


def test_every_help_has_an_example_and_every_example_parses(cli):
    for name in COMMANDS:
        assert f"  {name}" in cli(*name.split()[1:], "--help").out.partition("Example")[2]
    examples = [line for command in COMMANDS.values() for line in examples_of(command)]
    for words in pts_lines("\n".join([*examples, *blocks("sh", TEXT)])):
        length = 2 if " ".join(words[:2]) in COMMANDS else 3
        COMMANDS[" ".join(words[:length])].make_context("pts", join_repeated_values(words[length:]))


def test_every_view_and_command_is_in_the_manual():
    public = [d.name for d in sql.definitions() if not d.name.startswith("_")]
    assert [name for name in public if f"`{name}" not in TEXT] == []
    assert [name for name in COMMANDS if name not in TEXT] == []


def anchors_of(page):
    """The ids that GitHub gives to a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", ROOT / "warehouse" / "README.md", *MANUAL):
        for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text(encoding="utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), f"{page} links to {link}"
            assert not anchor or anchor in anchors_of(target), f"{page} links to {link}"


def test_the_readme_lists_every_page():
    assert [page for page in MANUAL if f"({page.relative_to(ROOT).as_posix()})" not in README] == []
