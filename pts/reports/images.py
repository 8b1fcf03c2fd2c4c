"""Draws figures as PNG, SVG or PDF, from the specs that the explorer uses."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import vl_convert

from pts.errors import PtsError, brief
from pts.reports.contents import Contents, study_of
from pts.reports.exhibits import CHARTS, Exhibit
from pts.reports.specs import CONFIG
from pts.store.files import replace_file
from pts.text import printable, shorten

VEGA_LITE = "6.4"
_DRAW: dict[str, Callable[..., bytes]] = {
    "png": partial(vl_convert.vegalite_to_png, scale=1, ppi=200),
    "svg": lambda *spec, **options: vl_convert.vegalite_to_svg(*spec, **options).encode(),
    "pdf": vl_convert.vegalite_to_pdf,
}
_LONGEST_LABEL = 200


def choose_figures(
    contents: Contents, name: str | None, most: int, traces: Sequence[str]
) -> list[Exhibit]:
    """Return the figures of these traces, or else of the runs and their `most` strongest."""
    pages: list[Any] = contents.traces(most, traces).items
    if not traces:
        pages += contents.run_pages([run for run in contents.runs if not study_of(run)])
        pages += contents.studies(most).items + contents.loose_events(most).items
    found = {e.sql: e for page in pages for e in page.exhibits if e.chart}.values()
    figures = [figure for figure in found if name in (None, figure.name)]
    if not found:
        raise PtsError("this run has no figure; `pts show` prints its tables")
    if not figures:
        names = ", ".join(dict.fromkeys(figure.name for figure in found))
        raise PtsError(f"this run has no figure {brief(name)}; it has {names}")
    return figures


def subject_of(exhibit: Exhibit, statuses: Mapping[str, str]) -> str:
    """Say what an exhibit is of, and whether that run is unfinished."""
    parts = []
    for column, value in exhibit.key.items():
        if column == "run_id":
            status = statuses.get(value, "complete")
            flag = "" if status == "complete" else f" ({status.upper()}, so partial)"
            parts.append(f"run {value[:12]}{flag}")
        elif column in ("trace_id", "study_id"):
            parts.append(f"{column[:-3]} {value.removeprefix('trace_')[:12]}")
        elif value is not None:
            parts.append(shorten(printable(value), 60))
    return " · ".join(parts)


def file_stems(figures: Iterable[Exhibit]) -> list[str]:
    """Name each figure's file by its kind and ids. No other text of a user's gets into a path."""
    stems: dict[str, None] = {}
    for figure in figures:
        ids = [figure.key.get(column) for column in ("run_id", "study_id", "trace_id")]
        short = [re.sub(r"^trace_|[^0-9a-z]", "", value)[:8] for value in ids if value]
        stem = "-".join([figure.name, *short])
        numbered = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(stems) + 2))
        stems[next(name for name in numbered if name not in stems)] = None
    return list(stems)


def save_figure(figure: Exhibit, subject: str, path: Path) -> None:
    assert figure.chart is not None
    rows = [
        {
            k: printable(shorten(v, _LONGEST_LABEL)) if isinstance(v, str) else v
            for k, v in r.items()
        }
        for r in figure.rows
    ]
    lines = [line for text in (subject, figure.caption) for line in textwrap.wrap(text, 105)]
    spec = CHARTS[figure.chart] | {
        "config": CONFIG,
        "data": {"values": rows},
        "title": {"text": figure.title, "subtitle": lines},
    }
    image = _DRAW[path.suffix[1:].lower()](spec, vl_version=VEGA_LITE, allowed_base_urls=[])
    with replace_file(path) as file:
        file.write(image)
