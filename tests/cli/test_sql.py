import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

from tests.samples import store, token

LABELS = [" 7", "=cmd()", "-", "-5", "\x1b[2J[red]", "a,b\nc"]


@pytest.fixture(autouse=True)
def _warehouse(_in_an_empty_folder):
    store("warehouse", "r", [token(f"t{n}", label=label) for n, label in enumerate(LABELS)])


def test_json_is_one_exact_array(sql):
    assert [row["label"] for row in sql("from events order by event_id")] == LABELS
    assert sql("from events where false") == []
    assert sql(
        "select 1 as a, 2 as a, 0 / 0 as b, 1.5 as c, '[1]'::json as d, today() is null"
    ) == [{"a": 1, "a_1": 2, "b": None, "c": 1.5, "d": [1], "(today() IS NULL)": False}]


def test_csv_runs_no_formula_unless_exact(cli):
    def labels(*flags):
        result = cli("sql", "select label from events order by event_id", "--format", "csv", *flags)
        return [row["label"] for row in csv.DictReader(io.StringIO(result.out))], result.err

    guarded, note = labels()
    assert guarded == [" 7", "'=cmd()", *LABELS[2:]]
    assert "--exact" in note
    assert labels("--exact") == (LABELS, "")


@pytest.mark.parametrize("code", [13, 10, 9, 59])
def test_no_character_splits_a_csv_cell(cli, code):
    out = cli("sql", f"select 'a'||chr({code})||'=1+1' as x", "--format", "csv").out
    assert out == f'x\n"a{chr(code)}=1+1"\n'


def test_a_table_shows_text_as_text(cli):
    out = cli("sql", "select label from events order by event_id").out
    assert out.splitlines()[2:] == ['" 7"', "=cmd()", "-", "-5", r"\x1b[2J[red]", r"a,b\nc"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("selec 1 frm", "Parser Error"),
        ("from evnts", "evnts"),
        ("select score from events", "min_prob_delta"),
        ("from filter_events(min_score := 0.5)", "min_readout_score"),
        ("select label::integer from events", "Conversion Error"),
        ("delete from events", "Error"),
        (" ", "empty"),
    ],
)
def test_bad_sql_gets_a_short_message(cli, query, cause):
    assert cause in cli("sql", query).error


def test_the_environment_can_name_the_warehouse(cli, sql, monkeypatch):
    store("other", "r", [token("only")])
    monkeypatch.setenv("PTS_WAREHOUSE", "other")
    assert len(sql("from events")) == 1
    assert len(sql("from events", "--warehouse", "warehouse")) == len(LABELS)
    assert "no warehouse at" in cli("sql", "from events", "--warehouse", "typo").error


def test_importing_and_querying_never_import_torch():
    program = """
import sys
from pts import *
from pts.cli import main
main(["sql", "from events"])
main(["runs"])
assert EventStorage("warehouse").summary()["total_events"]
assert not {"torch", "transformers", "datasets"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("rows", [1, 100_000])
def test_a_full_disk_under_the_output_is_one_line(rows):
    command = [sys.executable, "-m", "pts", "sql", f"from range({rows})", "--format", "csv"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert (
        done.stderr
        == "error: cannot write the output, which is cut short: No space left on device\n"
    )
