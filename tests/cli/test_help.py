import re

from tests.generated import commands


def sections(text):
    found = re.findall(r"(?m)^(\w[^\n]*):\n((?:  .*\n)+)", text)
    return {heading: re.findall(r"(?m)^  (\S+)", rows) for heading, rows in found}


def test_every_command_is_under_one_task_with_its_whole_summary(cli):
    text = cli("--help").out
    tasks = {heading: names for heading, names in sections(text).items() if heading != "Options"}
    assert tasks["Start here"] == ["run", "show", "report", "runs", "export"]
    assert sorted(name for names in tasks.values() for name in names) == sorted(
        {name.split()[1] for name, _ in commands()}
    )
    assert "..." not in text.partition("\n")[2]


def test_the_flags_of_a_search_open_on_a_few_and_come_in_small_groups(cli):
    groups = sections(cli("run", "--help").out)
    assert next(iter(groups)) == "Start here"
    assert {"--traces", "--model", "--dry-run"} < set(groups["Start here"])
    assert "--top-p" in groups["Sampling"]
    assert max(map(len, groups.values())) <= 15


def test_no_flag_shows_a_python_type(cli):
    for name, _ in commands():
        assert not re.search(r"<(list|str|int|float|path)", cli(*name.split()[1:], "--help").out), (
            name
        )
