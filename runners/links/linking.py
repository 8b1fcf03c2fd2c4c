"""`pts link`, and the last step of `pts enrich` and `pts run --granularity all`."""

from collections.abc import Sequence
from itertools import islice

from pts.runners.links.nodes import Node
from pts.runners.links.pairs import ordered_pairs
from pts.runners.links.permutation import among_pivots, matched_controls, permutation_test
from pts.runners.links.scoring import scored_links
from pts.runners.settings import LinkSettings
from pts.schema.records import Window
from pts.store.run_writer import COMMIT_ROWS, RunWriter
from pts.store.runs import list_runs, run_records
from pts.store.warehouse import Warehouse

LINK_VERSION = 2


def with_relatives(warehouse: Warehouse, run_ids: Sequence[str]) -> list[str]:
    """Add the source of each enrichment, and the enrichments of each source."""
    sources = {
        r["run_id"]: r["source_run_id"] for r in list_runs(warehouse) if r["kind"] == "enrich"
    }
    found = [sources.get(run_id, run_id) for run_id in run_ids]
    found += [run_id for run_id, source in sources.items() if {run_id, source} & set(run_ids)]
    return list(dict.fromkeys(found))


def append_links(run: RunWriter, nodes: Sequence[Node], settings: LinkSettings) -> None:
    """Add the links among `nodes`, and a test for each lens. Repeating it adds nothing."""
    window = settings.window_before
    pairs = list(ordered_pairs(nodes, window))
    links = scored_links(pairs, run_id=run.run_id, window=window, threshold=settings.link_threshold)
    for unit, part in enumerate(iter(lambda: list(islice(links, COMMIT_ROWS)), [])):
        run.add(*part, unit=unit)
    for readings, strata in among_pivots(pairs).items():
        windows = run_records(run.writer.warehouse, readings.latent_run_id or "", Window)
        test = permutation_test(
            matched_controls(windows), readings, "matched_controls", run_id=run.run_id
        )
        if not test.pivots:
            test = permutation_test(strata, readings, "among_pivots", run_id=run.run_id)
        run.add(test, unit=0)
