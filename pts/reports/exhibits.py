"""Every figure and table that a report can hold: its query, its words and its chart."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pts import sql
from pts.reports import captions, experiment_charts, inside_charts, loop_charts, trace_charts
from pts.reports.queries import Result, Row, Within, results_of, template
from pts.reports.specs import Spec
from pts.schema.events import EMITTED
from pts.store.duck import Connection

CHARTS: dict[str, Spec] = {
    "curve": trace_charts.curve(),
    "readout_score": trace_charts.grid("readout_score"),
    "readout_cosine": trace_charts.grid("readout_cosine"),
    "pivots": trace_charts.effects("pivotal_token"),
    "anchors": trace_charts.effects("thought_anchor"),
    "spans": trace_charts.effects("decisive_span"),
    "answers": trace_charts.answers(),
    "categories": trace_charts.categories(),
    "places": trace_charts.places(),
    "series": experiment_charts.series(),
    "tracks": inside_charts.tracks(),
    "probes": inside_charts.probes(),
    "doses": inside_charts.doses(),
    "suppression": inside_charts.suppression(),
    "heads": inside_charts.heads(),
    "heatmap": loop_charts.heatmap(),
    "lens": loop_charts.lens(),
    "repair": loop_charts.repair(),
    "survival": loop_charts.survival(),
    "margins": loop_charts.margins(),
    "seeds": loop_charts.seeds(),
}


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    name: str
    title: str
    caption: str
    rows: list[Row]
    key: Row = field(default_factory=dict)
    """The run, model, condition and so on that the rows are of."""
    chart: str | None = None
    """A name in `CHARTS`. A table has none."""
    sql: str | None = None
    outcome: str = "success"
    """What its chances are of."""
    choice: str | None = None
    """A column of the key. Where that is null, this pools what `variants` show apart."""
    variants: list["Exhibit"] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    def cut_short(self, most: int = 200) -> Self:
        """Return a long table's start, saying so. A figure always has all its rows."""
        if self.chart or len(self.rows) <= most:
            return self
        caption = f"{self.caption} These are the first {most:,} of {len(self.rows):,} rows."
        return replace(self, rows=self.rows[:most], caption=caption)


@dataclass(frozen=True)
class Kind:
    """Gives one exhibit for each value of the `by` columns."""

    name: str
    title: str
    caption: str | Callable[[list[Row]], str]
    query: str
    needs: tuple[str, ...] = ()
    """A run that stored none of these tables has no such exhibit."""
    by: tuple[str, ...] = ("run_id",)
    chart: str | Callable[[list[Row]], str] | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    choice: str | None = None
    """A further column, whose values give variants of the exhibit that has null there."""
    pooling: str = ""
    """What that one's caption adds."""

    def exhibits(self, connection: Connection, within: Within) -> list[Exhibit]:
        by = (*self.by, self.choice) if self.choice else self.by
        groups: dict[tuple[Any, ...], list[Exhibit]] = defaultdict(list)
        for result in results_of(connection, self.query, within, by=by, **self.values):
            groups[tuple(result.key[column] for column in self.by)].append(self._exhibit(result))
        return [self._with_variants(group) for group in groups.values()]

    def _with_variants(self, group: list[Exhibit]) -> Exhibit:
        if not (choice := self.choice):
            return group[0]
        pooled, *variants = sorted(group, key=lambda e: (e.key[choice] is not None, e.key[choice]))
        if [variant.rows for variant in variants] in ([], [pooled.rows]):
            return pooled
        caption = f"{self.pooling} {pooled.caption}".strip()
        return replace(pooled, caption=caption, variants=variants)

    def _exhibit(self, result: Result) -> Exhibit:
        caption = self.caption(result.rows) if callable(self.caption) else self.caption
        chart = self.chart(result.rows) if callable(self.chart) else self.chart
        return Exhibit(
            name=self.name,
            title=self.title,
            caption=caption,
            chart=chart,
            choice=self.choice,
            **result._asdict(),
        )


def _view(name: str, title: str, *needs: str) -> Kind:
    (*_, definition) = sql.definitions([name])
    query = f"select * exclude (run_status) from {name} where $chosen order by all"
    return Kind(name, title, definition.comment, query, needs)


def _readout_of(rows: list[Row]) -> str:
    return "readout_score" if rows[0]["readout_cosine"] is None else "readout_cosine"


_OF_A_MODEL = ("run_id", "model_id")
_OF_A_CONDITION = (*_OF_A_MODEL, "condition")


def _effects(name: str, view: str, table: str) -> Kind:
    title, query = f"The strongest {view.replace('_', ' ')}", template("effects")
    needs = (table, "memberships")
    return Kind(
        name, title, captions.about_effects, query, needs, _OF_A_MODEL, name, {"view": view}
    )


def _looped(name: str, title: str, caption: Any, chart: str, **values: str) -> Kind:
    return Kind(name, title, caption, template(chart), (), _OF_A_CONDITION, chart, values)


def _by_depth(name: str, title: str, caption: Any) -> Kind:
    pooling = "This pools the task depths, and any one of them may go another way."
    return replace(_looped(name, title, caption, name), choice="task_depth", pooling=pooling)


OF_A_RUN = (
    Kind(
        "places",
        "Where answers are won and lost",
        captions.about_places,
        template("places"),
        ("searches",),
        chart="places",
        choice="field",
    ),
    _effects("pivots", "pivotal_tokens", "pivotal_token"),
    _effects("anchors", "thought_anchors", "thought_anchor"),
    _effects("spans", "decisive_spans", "decisive_span"),
    Kind(
        "forks",
        "The strongest answer forks",
        "The 20 largest, which picking makes run high, with their 95% intervals.",
        template("forks"),
        ("answer_fork",),
    ),
    Kind(
        "categories",
        "Findings by category",
        "Categories come from keywords. The 20 commonest of each kind are shown.",
        template("categories"),
        EMITTED,
        _OF_A_MODEL,
        "categories",
    ),
    Kind(
        "series",
        "Findings measured again",
        captions.about_series,
        template("series"),
        ("searches",),
        chart="series",
    ),
    Kind(
        "edits",
        "Experiments",
        "Each difference is of the text after against the text before, with its 95% interval.",
        template("edits"),
        ("experiments",),
    ),
    Kind(
        "sentence_shifts",
        "Sentences that most change the answers",
        "The 20 largest smoothed KLs, in nats, of the answers before a sentence from those after "
        "it. No test stands behind them, and sampling noise alone gives a small one.",
        template("sentence_shifts"),
        ("sentences",),
    ),
    _view("emitted_summary", "Findings", *EMITTED),
    Kind(
        "search_ends",
        "How the searches ended",
        "A trace is explained by a finding or a fork, shown to be still, or unresolved. With the "
        "status unresolved, it used up its rollouts, and may hold more steps than were found.",
        template("search_ends"),
        ("searches",),
    ),
    _view("latent_summary", "Latent events", "latent_metatoken"),
    _view("lens_tests", "Tests of what the states hold", "lens_tests"),
    replace(
        _view("curve_probes", "Do the states predict the chance of success?", "probe_errors"),
        name="probes",
        caption="A linear probe, scored on held-out questions. A dot marks a layer at which the "
        "states beat position and baseline, allowing for all the layers.",
        chart="probes",
    ),
    Kind(
        "doses",
        "Steering: dose and response",
        "On the test questions, against the unsteered model, with 95% intervals. The large dots "
        "are the strength that other questions chose. Dashes are the two instructions.",
        template("doses"),
        ("steering_trials",),
        chart="doses",
    ),
    _view("steering_verdicts", "The direction against its controls", "steering_trials"),
    replace(
        _view("receiver_heads", "Receiver heads", "head_scores"),
        name="heads",
        caption="How far each head narrows its attention onto a few sentences. "
        "Dots mark the 20 receivers.",
        chart="heads",
    ),
    _view("attention_agreement", "Attention against resampled importance", "suppressions"),
    _view("link_tests", "Permutation tests", "link_tests"),
    _view("interventions", "Interventions", "interventions"),
    _view("audit_summary", "Audit", "audits"),
    _view("bank_summary", "The bank", "samples"),
    _view("bank_conditions", "By condition", "samples"),
    _view("single_answer_accuracy", "One answer per example", "readout"),
    _view("stop_summary", "Real early stopping", "readout"),
    replace(
        _view("stop_cohorts", "Stopping by cohort of step counts", "readout"),
        query="select cohort, * exclude (cohort, run_status) from stop_cohorts "
        "where $chosen and cohort is not null order by all",
    ),
    _view("questions", "Questions", "questions"),
)
OF_A_SWEEP = (
    _view("looping_cost", "Beside the base model"),
    _looped(
        "heatmap",
        "Final answer right, by task depth and loop",
        captions.about_heatmap,
        "heatmap",
        accuracy="final_accuracy",
        examples="examples",
    ),
    _looped(
        "steps",
        "That loop's own step right, by task depth and loop",
        captions.about_heatmap,
        "heatmap",
        accuracy="intermediate_accuracy",
        examples="intermediate_examples",
    ),
    _by_depth("repair", "What one more loop does", captions.about_repair),
    _by_depth("survival", "Survival of a right answer", captions.about_survival),
    _looped(
        "margins",
        "Margin of the final answer",
        "Its logit less the best other one. Under 1 counts as fragile, and 0 or less as wrong.",
        "margins",
    ),
    _looped("lens", "The lens, by layer and loop", captions.about_lens, "lens"),
    _view("direct_vs_coda", "The direct head against the coda"),
    _view("sweep_summary", "Over all depths"),
    _view("depth_summary", "By depth"),
)
OF_A_FIT = (_view("study_fits", "Scores"), _view("study_checks", "Checks"))
OF_A_STUDY = tuple(
    Kind(name, title, caption, template("seeds"), (), ("study_id",), "seeds", {"accuracy": column})
    for name, title, caption, column in (
        ("seeds", "Accuracy of each seed", "A tick marks a condition's mean.", "accuracy"),
        (
            "groups",
            "Four-group accuracy of each seed",
            'The mean over both labels, with and without "not". That word alone scores 0.5.',
            "four_group_accuracy",
        ),
    )
)
CURVE = Kind(
    "curve",
    "Chance of success along the trace",
    captions.about_curve,
    template("curve"),
    by=("run_id", "trace_id"),
    chart="curve",
)
ANSWERS = Kind(
    "answers",
    "Chance of each final answer along the trace",
    "Fitted to all rollouts, with 95% bands. Each Δ is from rollouts of its own. Only a run that "
    "follows answers looks for forks.",
    template("answers"),
    by=("run_id", "trace_id"),
    chart="answers",
)
METATOKENS = Kind(
    "metatokens",
    "Metatokens by layer and position",
    captions.about_grid,
    template("metatokens"),
    by=("run_id", "trace_id", "readout_method"),
    chart=_readout_of,
)
OF_A_TRACE = (
    Kind(
        "tracks",
        "Tracked tokens by layer and position",
        "Above, each answer's chance as rollouts measured it. Below, its token's rank in the lens. "
        "A readout is not an effect.",
        template("tracks"),
        ("tracks",),
        ("run_id", "trace_id"),
        "tracks",
    ),
    Kind(
        "suppression",
        "Attention suppression",
        captions.about_suppression,
        template("suppression"),
        ("suppressions",),
        ("run_id", "trace_id"),
        "suppression",
    ),
)
WINDOW = Kind(
    "window",
    "Metatokens before the event",
    captions.about_grid,
    template("window"),
    by=("run_id", "source_event_id", "readout_method"),
    chart=_readout_of,
)
