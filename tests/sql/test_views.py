import math
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import pts
from pts.runners.search.meanings import SAME_MEANING_COSINE
from pts.schema.records import Manifest
from pts.store.catalog import connect_views
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests.samples import anchor, latent, legacy_token, one_of_each, store, token, write_jsonl


@pytest.fixture
def connection():
    scales = [
        token("tie", 0.4, 0.6),
        token("weak", 0.5, 0.6),
        anchor("down", 0.9, 0.1, category="planning"),
        latent("loud", 0.92),
        latent("faint", 0.02),
    ]
    store("warehouse", "one", [*scales, *one_of_each()[3:]])
    store("warehouse", "two", [latent("cosine", 0.3, "jlens_cosine")])
    return pts.connect()


def column(connection, query):
    return sorted(row[0] for row in connection.sql(query).fetchall())


def test_no_view_has_a_score_and_each_states_its_grain(connection):
    assert not column(connection, "from information_schema.columns where column_name = 'score'")
    comments = column(connection, "select comment from duckdb_views() where not internal")
    assert len(comments) > 20
    assert all(comment.startswith("One row per") for comment in comments)
    with pytest.raises(duckdb.BinderException):
        connection.sql("select * from events order by prob_delta")


def test_an_empty_warehouse_has_every_view_with_the_same_types(connection):
    Path("empty").mkdir()
    query = (
        "select (table_schema, table_name, column_name, data_type) from information_schema.columns"
    )
    assert column(pts.connect("empty"), query) == column(connection, query)


def test_events_holds_all_five_kinds(connection):
    assert len(column(connection, "select distinct event_type from events")) == 5
    assert column(connection, "select transition_type from transitions") == ["wrong_to_right"]


def test_each_threshold_judges_its_own_scale(connection):
    def kept(arguments):
        return column(connection, f"select event_id from filter_events(run := 'one', {arguments})")

    assert kept("min_prob_delta := 0.2") == ["down", "faint", "loud", "r", "tie", "x"]
    assert kept("min_readout_score := 0.5") == ["down", "loud", "r", "tie", "weak", "x"]


def test_a_run_is_named_as_it_is_elsewhere(connection):
    for name in ("two", "tw", "latest"):
        assert column(connection, f"from filter_events(run := '{name}')") == ["cosine"]
    with pytest.raises(duckdb.Error, match="0 runs match three"):
        column(connection, "from filter_events(run := 'three')")


def test_a_readout_threshold_refuses_mixed_scales(connection):
    with pytest.raises(duckdb.Error, match="mix cosine and probability"):
        connection.sql("from filter_events(min_readout_score := 0.1)").fetchall()
    query = "from filter_events(min_readout_score := 0.1, method := 'jlens_cosine')"
    assert column(connection, f"{query} where granularity = 'latent'") == ["cosine"]


def test_summaries_keep_scales_apart(connection):
    emitted = "select event_type, events, negative_events, mean_abs_prob_delta from emitted_summary"
    assert sorted(connection.sql(emitted).fetchall()) == [
        ("pivotal_token", 2, 0, pytest.approx(0.15)),
        ("thought_anchor", 1, 1, pytest.approx(0.8)),
    ]
    latents = "select run_id, mean_readout_score, mean_readout_cosine from latent_summary"
    assert sorted(connection.sql(latents).fetchall()) == [
        ("one", pytest.approx(0.47), None),
        ("two", None, 0.3),
    ]
    planning = "select events from category_summary where category = 'planning'"
    assert column(connection, planning) == [1]


def test_views_show_a_runs_last_status():
    run = RunWriter(Writer(Warehouse()), Manifest(run_id="r", kind="test"))
    query = "select run_status from emitted_summary"
    with pytest.raises(ZeroDivisionError), run:
        run.add(token("t"), unit=0)
        run.flush()
        assert column(pts.connect(), query) == ["running"]
        raise ZeroDivisionError("why")
    assert pts.connect().sql("select status, error from runs").fetchall() == [("failed", "why")]
    with run:
        pass
    assert column(pts.connect(), query) == ["complete"]


def test_a_lone_surrogate_breaks_no_query():
    store("warehouse", "r", [token("t", label="\ud83d", metadata={"a": "\ud83d", "b": 1})])
    query = "select label, metadata ->> 'b' from pivotal_tokens"
    assert pts.connect().sql(query).fetchall() == [("\\ud83d", "1")]


def test_the_views_load_into_a_stock_duckdb_shell(connection, cli, tmp_path):
    Path("views.sql").write_text(cli("sql", "--views").out)
    Path("elsewhere").mkdir()
    shell = [Path(sys.executable).with_name("duckdb"), "-init", tmp_path / "views.sql", "-csv"]
    query = "select count(*) from filter_events(min_prob_delta := 0.2)"
    done = subprocess.run([*shell, "-c", query], cwd="elsewhere", capture_output=True, text=True)
    assert done.stdout.split()[-1] == "7", done.stderr


def test_a_run_has_the_events_that_it_brought_again(cli, sql):
    write_jsonl("a.jsonl", [legacy_token(" One"), legacy_token(" Two")])
    cli("import", "a.jsonl", write_jsonl("b.jsonl", [legacy_token(" Two")]))
    assert sql("select label from filter_events(run := 'latest')") == [{"label": " Two"}]


def test_sql_and_python_part_meanings_at_one_cosine(connection):
    query = "select _means_other($1), _means_other($1 - 1e-9)"
    assert connection.execute(query, [SAME_MEANING_COSINE]).fetchall() == [(False, True)]


def test_one_unseen_answer_does_not_blow_up_the_smoothed_kl():
    connection = connect_views(Warehouse(), ["_smoothed_kl"])

    def kl(p, q, macro="_smoothed_kl"):
        return column(connection, f"select {macro}({p}, {q})")[0]

    by_hand = (49.5 * math.log(49.5 / 50.5) + 1.5 * math.log(1.5 / 0.5)) / 51
    assert kl([49, 1], [50, 0]) == pytest.approx(by_hand) and by_hand < 0.013
    # The paper's measure ranks that above a move from 50% to 85%.
    assert kl([49, 1], [50, 0], "_answer_kl") > kl([50, 50], [85, 15], "_answer_kl")
    assert kl([50, 50], [85, 15]) > 20 * by_hand
    assert kl([3, 1], [75, 25]) == kl([4], [100]) == pytest.approx(0)
    assert kl([0, 0], [5, 5]) is kl([5, 5], [0, 0]) is None
