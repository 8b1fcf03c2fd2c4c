"""What `pts enrich`, `pts link` and `pts intervene` print at the end."""

from collections.abc import Mapping
from typing import Any

from pts.cli.terminal import say
from pts.errors import PtsError
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable, shorten

_CHAINS_SHOWN = 3
_DESIGNS = {
    "matched_controls": (
        "The controls are other tokens of the pivot's category in its trace, and the windows are "
        "those that enrichment read."
    ),
    "among_pivots": (
        "No control windows were read, so windows were shuffled among each trace's pivots. This "
        "weaker test shows only that latent categories go with the token that follows, as they "
        "would before any token, pivot or not."
    ),
}
_VERDICTS = {
    "specific": "specific to this direction",
    "unspecific": "not told apart from random edits",
    "not_shown": "no effect shown",
    "no_edit": "nothing was edited: the state has no part along this direction",
}


def print_enrichment(warehouse: Warehouse, run_id: str) -> None:
    with open_views(warehouse, ["latent_metatokens", "rejects"], [run_id]) as connection:
        query = """
            select count(*) as latents, count(distinct source_event_id) as sources
            from latent_metatokens where run_id = ?"""
        (counts,) = fetch(connection, query, run_id)
        query = "select reason, count(*) as n from rejects where run_id = ? group by all order by 1"
        skips = fetch(connection, query, run_id)
    print(
        printable(f"Run {run_id[:12]} is complete, in {warehouse.path}:"),
        f"{count_of(counts['latents'], 'latent event')},",
        f"before {count_of(counts['sources'], 'event')}.",
    )
    for skip in skips:
        say(f"Skipped {count_of(skip['n'], 'event')}, listed in `rejects`: {skip['reason']}.")
    if skips and not counts["latents"]:
        raise PtsError("no event could be enriched")


def print_links(warehouse: Warehouse, run_id: str, *, with_tests: bool) -> None:
    with open_views(warehouse, ["chains", "link_tests"], [run_id]) as connection:
        query = "select link_type, count(*) as n from links where run_id = ? group by 1 order by 1"
        counts = fetch(connection, query, run_id)
        query = """
            from (
                select distinct on (query, token_label, sentence_label) * from chains
                where run_id = ? and lead > 1
                    and (token_is_set_aside or sentence_is_set_aside) is not true
                order by readout_surprise desc, latent_link_strength desc, latent_event_id
            )
            order by token_link_strength is null, readout_surprise desc, latent_event_id
            limit ?"""
        chains = fetch(connection, query, run_id, _CHAINS_SHOWN)
        tests = fetch(connection, "from link_tests where run_id = ? order by all", run_id)
    kinds = ", ".join(f"{row['n']:,} {row['link_type']}" for row in counts)
    total = count_of(sum(row["n"] for row in counts), "link")
    print(
        f"\n{total}: {kinds}. They are heuristics; see `links` and `chains`."
        if kinds
        else f"\n{total}."
    )
    for chain in chains:
        labels = (chain[f"{scale}_label"] for scale in ("latent", "token", "sentence"))
        print(printable("  " + " → ".join(f"«{shorten(x, 60)}»" for x in labels if x is not None)))
    if with_tests and not tests:
        print("\nNo permutation test: no latent event precedes a pivotal token.")
    for test in tests if with_tests else ():
        lens = printable(f"{test['readout_method']}, run {test['latent_run_id'][:12]}")
        print(f"\n{lens}: {_describe_test(test)}")


def print_interventions(warehouse: Warehouse, run_id: str) -> None:
    with open_views(warehouse, ["interventions"], [run_id]) as connection:
        query = "from interventions where run_id = ? order by abs(delta) desc, event_id"
        rows = fetch(connection, query, run_id)
    print(printable(f"Run {run_id[:12]} is complete, in {warehouse.path}"))
    for row in rows:
        place = "{mode} «{label}» at layer {layer}, token {token_index}".format_map(row)
        print(
            "\n" + printable(f"{place} of «{shorten(row['query'] or '', 50)}»"),
            "  {prob_untouched:.2f} → {prob_edited:.2f}: {delta:+.2f} [{delta_low:+.2f}, "
            "{delta_high:+.2f}], with {samples} rollouts each".format_map(row),
            "  against {random_directions} random edits at {prob_random:.2f}: {excess:+.2f} "
            "[{excess_low:+.2f}, {excess_high:+.2f}], p = {p_value:.2f}".format_map(row),
            f"  {_VERDICTS[row['verdict']]} (an edit of norm {row['edit_norm']:.3g}, "
            f"on a state of {row['state_norm']:.3g})",
            sep="\n",
        )
    print(
        "\nThe `interventions` view has the counts. Intervals and verdicts are for one event:"
        "\na direction no different from random ones is called specific at most 5% of the time."
    )


def _describe_test(test: Mapping[str, Any]) -> str:
    if not test["pivots"]:
        return (
            "no permutation test. It needs a pivot that has a category, latent events two or more "
            "tokens before it, and a control or a pivot of another category in its trace."
        )
    lift = "undefined" if test["lift"] is None else f"{test['lift']:.2f}"
    low, high = test["lift_low"], test["lift_high"]
    upper = "∞" if high is None else f"{high:.2f}"
    interval = "(too few questions or matches for an interval)" if low is None else None
    return (
        f"lift {lift} {interval or f'[{low:.2f}, {upper}]'}, p = {test['p_value']:.4f}\n"
        f"  {test['match_rate']:.1%} of the latent events before "
        f"{count_of(test['pivots'], 'pivot')} share its category, and {test['control_rate']:.1%} "
        f"elsewhere.\n  {_DESIGNS[test['design']]}"
    )
