"""The pieces of Vega-Lite that charts share. A spec holds no data, and so no user's text."""

from typing import Any

from pts.reports.colours import SCALES

Spec = dict[str, Any]

CONFIG: Spec = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "view": {"stroke": None, "continuousWidth": 560, "discreteWidth": 560},
    "axis": {
        "gridColor": "#eceef1",
        "domainColor": "#9ca3af",
        "tickColor": "#9ca3af",
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
        "labelLimit": 260,
    },
    "legend": {
        "orient": "bottom",
        "layout": {"bottom": {"margin": 24, "offset": 10}},
        "titleFontWeight": "normal",
        "gradientLength": 140,
        "gradientThickness": 9,
        "labelFontSize": 11,
    },
    "title": {"anchor": "start", "fontSize": 14, "subtitleColor": "#4b5563", "offset": 12},
}
SHARE: Spec = {"scale": {"domain": [0, 1]}, "axis": {"tickCount": 5}}
# Over a short range Vega still ticks the halves, which would be labelled as their neighbours.
WHOLE: Spec = {
    "axis": {"format": "d", "tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : datum.label"},
    "scale": {"zero": False, "nice": False},
}


def number(field: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **more}


def ordinal(field: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": field, "type": "ordinal", "title": title, **more}


def colour_of(scale: str, field: str, title: str) -> Spec:
    colours = {**SCALES[scale], "interpolate": "rgb", "clamp": True}
    return number(field, title, scale=colours, legend={"type": "gradient", "titleOrient": "left"})


def named(field: str, values: dict[str, str], **more: Any) -> Spec:
    """Map names to colours, shapes or dashes."""
    scale = {"domain": list(values), "range": list(values.values())}
    return {"field": field, "type": "nominal", "title": None, "scale": scale, **more}


def layer(mark: str | Spec, where: str | None = None, **encoding: Any) -> Spec:
    return {"mark": mark, "encoding": encoding} | (
        {"transform": [{"filter": where}]} if where else {}
    )


def tooltip(*fields: str) -> list[Spec]:
    return [{"field": field} for field in fields]


def calculate(**expressions: str) -> list[Spec]:
    return [{"calculate": text, "as": name} for name, text in expressions.items()]


def signed(field: str) -> str:
    """Return an expression for a change in two decimals. Halves go to even, as in Python."""
    value = f"datum.{field}"
    return f"format({value} * (abs({value}) % 0.5 == 0.125 ? 0.999 : 1), '+.2f')"


def spaced(field: str) -> str:
    """Return an expression for a token's text in which an opening space shows."""
    return f"replace(datum.{field}, regexp('^ '), '·')"
