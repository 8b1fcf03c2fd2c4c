"""Writes the explorer: one HTML file with its data, its scripts and Vega inside.

The data travels as JSON, and the scripts put it on the page as text nodes. The page's security
policy allows no other script, and no request at all.
"""

import base64
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

import vl_convert

from pts.reports.colours import SCALES, colour_at
from pts.reports.contents import Contents, RunPage, Subset, study_of
from pts.reports.exhibits import CHARTS, Exhibit
from pts.reports.images import VEGA_LITE
from pts.reports.specs import CONFIG
from pts.schema.scales import TOLERANCE
from pts.store.files import replace_file
from pts.text import printable, shorten
from pts.version import VERSION

_FILES = Path(__file__).with_name("explorer")
_SCRIPTS = (
    *("dom", "address", "filters", "tooltips", "exhibits", "findings", "text", "pointer"),
    *("traces", "events", "runs", "main"),
)

MOST_RUNS, MOST_RUN_PAGES, MOST_TRACES, MOST_EVENTS, MOST_STUDIES = 1000, 100, 300, 300, 5
# With Vega's 0.9 MB, these keep any report under 20 MB.
_BYTES = {"runs": 2e6, "exhibits": 5e6, "traces": 7e6, "events": 3e6, "studies": 1e6}
_LONGEST_TEXT = 6000


def write_explorer(contents: Contents, path: Path, traces: Sequence[str] = ()) -> list[str]:
    """Return a statement of each subset that was taken."""
    data = _data(contents, traces)
    scripts = [
        _vega(),
        "\n".join(_read(f"{name}.js") for name in _SCRIPTS),
    ]
    page = Template(_read("page.html")).substitute(
        script_hashes=" ".join(map(_hash_of, scripts)),
        style=_read("style.css"),
        data=_json(data),
        vega=scripts[0],
        script=scripts[1],
    )
    with replace_file(path) as file:
        file.write(page.encode())
    return list(data["subsets"].values())


def _data(contents: Contents, prefixes: Sequence[str]) -> dict[str, Any]:
    latest = contents.runs[::-1][:MOST_RUNS]
    detailed = sorted(latest, key=lambda run: study_of(run) is not None)[:MOST_RUN_PAGES]
    sections: dict[str, Subset[Any]] = {
        "runs": Subset([_listed(run, contents.counts) for run in latest], len(contents.runs)),
        "exhibits": _exhibits(contents.run_pages(detailed)),
        "traces": contents.traces(MOST_TRACES, prefixes),
        "events": contents.loose_events(MOST_EVENTS),
        "studies": contents.studies(MOST_STUDIES),
    }
    data = {name: list(_fitting(part.items, _BYTES[name])) for name, part in sections.items()}
    statements = {
        "runs": "runs, the latest first",
        "exhibits": "figures and tables of runs, the latest first",
        "traces": "traces: each run's lost answers, then its largest effects. --trace picks others",
        "events": "events without a trace: each run's strongest of each scale",
        "studies": "studies, the latest first",
    }
    subsets = {
        name: f"This report holds {len(data[name]):,} of {part.total:,} {statements[name]}."
        for name, part in sections.items()
        if len(data[name]) < part.total
    }
    if len(detailed) < len(latest):
        subsets["pages"] = f"Only the latest {len(detailed)} runs have figures and tables here."
    return data | {
        "subsets": subsets,
        "statuses": {run["run_id"]: run["status"] for run in contents.runs},
        "warehouse": _plain(contents.warehouse.path.name),
        "written": f"pts {VERSION}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "charts": CHARTS,
        "config": CONFIG,
        "colours": {name: [colour_at(name, n / 100) for n in range(-100, 101)] for name in SCALES},
        "tolerance": TOLERANCE,
    }


def _listed(run: dict[str, Any], counts: dict[str, dict[str, int]]) -> dict[str, Any]:
    written = {
        name: json.dumps(run[name], indent=1, ensure_ascii=False)
        for name in ("settings", "packages")
    }
    return run | written | {"counts": counts[run["run_id"]], "study_id": study_of(run)}


def _exhibits(pages: Iterable[RunPage]) -> Subset[Exhibit]:
    exhibits = [exhibit for page in pages for exhibit in page.exhibits]
    return Subset(exhibits, len(exhibits))


def _fitting(items: Iterable[Any], room: float) -> Iterator[Any]:
    """Yield the items in order, less any for which there is no room left."""
    for item in map(_plain, items):
        if (size := len(_json(item))) <= room:
            room -= size
            yield item


def _plain(value: Any) -> Any:
    """Return what JSON can hold, and JavaScript can read without changing it."""
    if isinstance(value, str):
        return printable(shorten(value, _LONGEST_TEXT), keep_lines=True)
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, int):
        return value if abs(value) < 2**53 else str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Exhibit):
        shown = value.cut_short()
        return _plain(vars(replace(shown, rows=[]))) | {
            "sql": shown.sql,
            "columns": shown.columns,
            "rows": [_plain(list(row.values())) for row in shown.rows],
        }
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return _plain(vars(value)) if is_dataclass(value) else value


def _json(value: Any) -> str:
    # With no "<", no text can end the script element that holds it.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


@cache
def _vega() -> str:
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", vl_version=VEGA_LITE)


def _read(name: str) -> str:
    return (_FILES / name).read_text(encoding="utf-8")


def _hash_of(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
