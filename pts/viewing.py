"""A run's traces and findings, as objects that display in a notebook and give DataFrames."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pts import sql
from pts.errors import PtsError, brief
from pts.reports.headlines import headline_of_finding

if TYPE_CHECKING:
    from pts.reports import contents

View = Callable[[str], Any]
"""Gives one run's rows of a view, as a DuckDB relation."""


@dataclass(frozen=True, repr=False)
class Trace:
    """One answer of a run, from `Run.trace`. It has `trace_id`, `headline` (where it was decided),
    `text`, `findings` in the order of the text, and the `deciding` one or None."""

    _page: "contents.TracePage"
    _view: View

    @property
    def trace_id(self) -> str:
        return str(self._page.trace["trace_id"])

    @property
    def headline(self) -> str:
        return str(self._page.trace["headline"])

    @property
    def text(self) -> str:
        return "".join(self._page.tokens)

    @property
    def findings(self) -> list["Finding"]:
        return [Finding(self, found) for found in self._page.findings]

    @property
    def deciding(self) -> "Finding | None":
        return Finding(self, found) if (found := self._page.deciding) else None

    def df(self, view: str | None = None) -> Any:
        """Return its rows of a view as a DataFrame: by default, of the curve that was followed."""
        usual = "answer_curves" if self._page.trace["follows"] == "answer" else "success_curves"
        return _rows_with(self._view, view or usual, "trace_id", self.trace_id)

    def __repr__(self) -> str:
        return f"<Trace {self.trace_id.removeprefix('trace_')[:12]}: {self.headline}>"

    def _repr_html_(self) -> str:
        from pts.reports.inline import trace_html

        return str(trace_html(self._page))


@dataclass(frozen=True, repr=False)
class Finding:
    """A token, sentence, span or fork of a `trace`. It has `event_id` and `headline`."""

    trace: Trace
    _found: "contents.Finding"

    @property
    def event_id(self) -> str:
        return str(self._found.event["event_id"])

    @property
    def headline(self) -> str:
        return headline_of_finding(self._found.event, self.trace._page.trace["outcome"])

    def df(self, view: str = "effect_rollouts") -> Any:
        """Return its rows of a view as a DataFrame: by default, the rollouts behind its size."""
        return _rows_with(self.trace._view, view, "event_id", self.event_id)

    def __repr__(self) -> str:
        return f"<Finding: {self.headline}>"

    def _repr_html_(self) -> str:
        from pts.reports.inline import finding_html

        return str(finding_html(self.trace._page, self._found))


def _rows_with(view: View, name: str, column: str, value: str) -> Any:
    rows = view(name)
    if column not in rows.columns:
        raise PtsError(f"{brief(name)} has no {column}; the run's `df` gives all its rows")
    rows = rows.filter(f"{column} = {sql.literal(value)}")
    # A curve is drawn in the order of its rows, which a view does not fix.
    order = [name for name in ("generated_tokens", "token_start") if name in rows.columns]
    return (rows.order(", ".join(order)) if order else rows).df()
