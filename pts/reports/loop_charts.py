"""Charts of looped runs and of studies."""

from pts.reports.colours import BLUE, GREY, ORANGE
from pts.reports.specs import (
    SHARE,
    WHOLE,
    Spec,
    calculate,
    layer,
    named,
    number,
    ordinal,
    tooltip,
)

_LINE = {"type": "line", "point": {"size": 22}, "invalid": "break-paths-show-domains"}
_STRETCH = {"field": "stretch"}
_ROLES = {"candidate": BLUE, "control": ORANGE, "shortcut": "#111827", "other": "#9ca3af"}
_SHAPES = ("circle", "square", "cross", "diamond")
_CELL_AXIS = {"labelAngle": 0, "labelOverlap": "greedy", "labelSeparation": 4, "ticks": False}
_LOOP = ordinal("loop_index", "loop", axis=_CELL_AXIS)


def _cells(y: Spec, hover: list[Spec]) -> list[Spec]:
    """Accuracy by loop, as a colour and as a figure."""
    colour = {"scale": {"domain": [0, 1], "scheme": "cividis"}, "legend": {"format": "%"}}
    figure = {
        "type": "text",
        "fontSize": 10,
        "color": {"expr": "datum.accuracy > 0.55 ? 'black' : 'white'"},
        "opacity": {"expr": "bandwidth('x') < 19 ? 0 : 1"},
    }
    return [
        layer("rect", x=_LOOP, y=y, color=number("accuracy", "accuracy", **colour), tooltip=hover),
        layer(figure, x=_LOOP, y=y, text={"field": "percent"}, tooltip=hover),
    ]


def lens() -> Spec:
    y = ordinal("layer", "layer", axis=_CELL_AXIS, sort="descending")
    hover = tooltip("layer", "loop_index", "accuracy", "examples")
    return {"height": {"step": 22}, "usermeta": {"margin": 75}, "layer": _cells(y, hover)}


def heatmap() -> Spec:
    x, y = _LOOP, ordinal("task_depth", "task depth", axis=_CELL_AXIS)
    hover = tooltip(
        "task_depth", "loop_index", "accuracy", "examples", "held_out_depth", "held_out_loop"
    )
    marked = {"type": "rect", "color": ORANGE}
    word = {"type": "text", "color": "#a34700", "fontSize": 11, "text": "held out"}
    return {
        "height": {"step": 22},
        "usermeta": {"margin": 75},
        "layer": [
            *_cells(y, hover),
            layer(
                {"type": "rect", "fill": None, "stroke": "white", "strokeWidth": 1.5},
                "datum.loop_index == datum.task_depth",
                x=x,
                y=y,
            ),
            layer(marked | {"y": -7, "y2": -3}, "datum.held_out_loop", x=x),
            layer(
                marked | {"x": {"expr": "width + 3"}, "x2": {"expr": "width + 7"}},
                "datum.held_out_depth",
                y=y,
            ),
            _once(word | {"x": "width", "y": -15, "align": "right"}, "datum.held_out_loop"),
            _once(
                word | {"x": {"expr": "width + 15"}, "y": "height", "align": "right", "angle": 90},
                "datum.held_out_depth",
            ),
        ],
    }


def _once(mark: Spec, where: str) -> Spec:
    first = [{"window": [{"op": "row_number", "as": "nth"}]}, {"filter": "datum.nth == 1"}]
    return {"mark": mark, "transform": [{"filter": where}, *first]}


def _stretches(*groups: str) -> list[Spec]:
    """Number each stretch of consecutive loops, so that no line crosses one that has no data."""
    order = {"sort": [{"field": "loop_index"}], "groupby": list(groups)}
    nth = {"window": [{"op": "row_number", "as": "nth"}], **order}
    return [nth, *calculate(stretch="datum.loop_index - datum.nth")]


def repair() -> Spec:
    x = number("loop_index", "from loop t to t + 1", **WHOLE)
    hover = tooltip(
        *("loop_index", "examples", "wrong_to_right", "wrong_denominator", "repair_rate"),
        *("right_to_wrong", "right_denominator", "damage_rate", "net_gain"),
    )
    kinds = named("change", {"wrong → right": BLUE, "right → wrong": ORANGE})
    is_repair = "datum.key == 'repair_rate'"
    zero_stands_out = {"expr": f"datum.value ? '#eceef1' : '{GREY}'"}
    unsigned = "datum.value % 1 ? '' : abs(datum.value)"
    bar = {"type": "rule", "strokeWidth": 5}
    return {
        "usermeta": {"margin": 75},
        "transform": [
            *_stretches(),
            {"fold": ["repair_rate", "damage_rate"]},
            *calculate(
                change=f"{is_repair} ? 'wrong → right' : 'right → wrong'",
                count=f"{is_repair} ? datum.wrong_to_right : -datum.right_to_wrong",
            ),
        ],
        "vconcat": [
            {"height": 130}
            | layer(
                _LINE,
                x=x | {"title": None},
                y=number("value", "rate"),
                color=kinds,
                detail=_STRETCH,
                tooltip=hover,
            ),
            {"height": 100}
            | layer(
                bar,
                x=x | {"title": None},
                y=number("count", "examples", axis=WHOLE["axis"] | {"labelExpr": unsigned}),
                y2={"datum": 0},
                color=kinds,
                tooltip=hover,
            ),
            {"height": 80}
            | layer(
                _LINE | {"color": "#111827", "point": {"size": 22, "color": "#111827"}},
                is_repair,
                x=x,
                y=number("net_gain", "net gain", axis={"gridColor": zero_stands_out}),
                detail=_STRETCH,
                tooltip=hover,
            ),
        ],
    }


def survival() -> Spec:
    x = number("extra_loops", "loops after the first right answer", **WHOLE)
    hover = tooltip(
        *("extra_loops", "survival", "continuously_correct", "observed", "censored"),
        *("solved", "never_solved"),
    )
    return {
        "usermeta": {"margin": 75},
        "vconcat": [
            {"height": 160}
            | layer(
                _LINE | {"color": BLUE, "interpolate": "step-after"},
                x=x | {"title": None},
                y=number("survival", "still right", **SHARE),
                tooltip=hover,
            ),
            {"height": 80, "transform": [{"fold": ["observed", "censored"]}]}
            | layer(
                {"type": "area", "interpolate": "step"},
                x=x,
                y=number("value", "solved examples"),
                color=named("key", {"observed": GREY, "censored": "#dcdfe4"}),
                order={"field": "key", "sort": "descending"},
                tooltip=hover,
            ),
        ],
    }


def margins() -> Spec:
    depths = {"scale": {"scheme": {"name": "viridis", "extent": [0, 0.9]}}}
    return {
        "height": 220,
        "usermeta": {"margin": 70},
        "transform": _stretches("task_depth"),
        "layer": [
            layer({"type": "rule", "color": GREY}, y={"datum": 0, "type": "quantitative"}),
            layer(
                _LINE,
                x=number("loop_index", "loop", **WHOLE),
                y=number("median_margin", "median margin, in logits"),
                color=ordinal("task_depth", "task depth", **depths, legend={"columns": 8}),
                detail=_STRETCH,
                tooltip=tooltip(
                    *("task_depth", "loop_index", "median_margin", "examples"),
                    *("wrong", "fragile", "robust"),
                ),
            ),
        ],
    }


def seeds() -> Spec:
    y = ordinal("condition", sort={"field": "role", "op": "min"})
    x: Spec = {
        "title": "accuracy",
        "scale": {"zero": False, "padding": 10},
        "axis": {"tickCount": 6},
    }
    return {
        "usermeta": {"margin": 160},
        "facet": {"row": ordinal("split", header={"labelFontSize": 12, "labelFontWeight": "bold"})},
        "spec": {
            "height": {"step": 20},
            "layer": [
                layer({"type": "tick", "color": "#111827"}, x=number("mean", **x), y=y),
                layer(
                    {"type": "point", "size": 55, "opacity": 0.9},
                    x=number("accuracy", **x),
                    y=y,
                    color=named("role", _ROLES),
                    shape=named("role", dict(zip(_ROLES, _SHAPES, strict=True))),
                    tooltip=tooltip("condition", "seed", "accuracy", "mean", "examples"),
                ),
            ],
        },
    }
