"""Views whose quick forms work in pieces, on rows that cross the pieces' edges."""

import random
import re
from collections import Counter
from itertools import accumulate

import duckdb

import pts
from pts import sql as definitions
from tests.samples import loop_event, store


def test_repair_counts_pairs_across_any_loop(sql):
    chance, events, expected = random.Random(0), [], Counter()
    for example in range(12):
        right = {n: chance.random() < 0.6 for n in range(1, 101) if chance.random() < 0.9}
        right = {n: is_right for n, is_right in right.items() if example or not 33 <= n <= 64}
        for n, is_right in right.items():
            event = loop_event(
                pts.ReadoutEvent, f"{example}-{n}", loop_index=n, final_correct=is_right
            )
            events.append(
                event.model_copy(
                    update={"example_id": f"e{example // 2}", "split": f"{example % 2}"}
                )
            )
            expected.update([(n, is_right, right[n + 1])] if n + 1 in right else [])
    store("warehouse", "r", events)
    found = Counter()
    for row in sql("from repair_damage"):
        for was, now in ((False, False), (False, True), (True, False), (True, True)):
            name = "_to_".join("right" if is_right else "wrong" for is_right in (was, now))
            found[row["loop_index"], was, now] = row[name]
    assert +found == expected


def test_each_token_of_a_long_text_gets_its_own_characters():
    chance, connection = random.Random(0), duckdb.connect()
    for definition in definitions.definitions(["_token_texts"]):
        connection.execute(definition.body)
    for count in (0, 1, 32, 33, 2048, 4100):
        tokens = [
            "".join(chance.choices("aé😀 \u0301", k=chance.randrange(4))) for _ in range(count)
        ]
        offsets = list(accumulate(map(len, tokens), initial=7))
        query = "select _token_texts(whole, ends) from (select ? as whole, ?::int[] as ends)"
        assert connection.execute(query, ["Prompt…" + "".join(tokens), offsets]).fetchall() == [
            (tokens,)
        ]


def test_a_sentences_label_is_its_part_of_the_trace(every_run, sql):
    every_run()
    for view in ("sentences", "forced_answers"):
        rows = sql(f"""
            select label, trace_text(traces, token_start, token_end) as text
            from {view} inner join traces using (trace_id)""")
        assert len(rows) > 2 and all(row["label"] == row["text"] is not None for row in rows)


def test_duckdb_is_told_each_tables_size_to_plan_joins_by():
    events = [loop_event(pts.ReadoutEvent, f"e{n}", loop_index=n) for n in range(1, 38)]
    store("warehouse", "r", events)
    ((_, plan),) = pts.connect().sql("explain (format json) from stored.readout").fetchall()
    assert set(re.findall(r'"Estimated Cardinality": "(\d+)"', plan)) == {"37"}
