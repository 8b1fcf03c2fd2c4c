"""Charts of findings that were measured again."""

from typing import Any

from pts.reports.colours import BLUE, GREY, ORANGE
from pts.reports.specs import Spec, calculate, layer, named, number, ordinal, spaced, tooltip

_EFFECT, _WRITTEN, _VISITS = "its effect", "share that writes it there", "share that comes there"
_FOUND = "its effect as found (dashed)"


def series() -> Spec:
    x = ordinal(
        "condition",
        sort={"field": "step", "op": "min"},
        axis={"labelAngle": -35, "labelLimit": 200},
    )
    y: Spec = {"scale": {"domain": [-1, 1]}, "axis": {"tickCount": 5}}
    colours = {_EFFECT: BLUE, _FOUND: "#374151", _WRITTEN: ORANGE, _VISITS: GREY}

    def drawn(mark: Spec, field: str, name: str, **more: Any) -> Spec:
        own = layer(mark, y=number(field, **y), color=named("line", colours), **more)
        return own | {"transform": calculate(line=repr(name))}

    joined = {"x": x, "detail": {"field": "series"}}
    thin: Spec = {"type": "line", "strokeWidth": 1, "point": {"size": 14}}
    heading = (
        f"[datum.place + '. «' + truncate({spaced('label')}, 26) + '»'"
        " + (isValid(datum.canonical_answer) ? ' → ' + truncate(datum.canonical_answer, 10) : ''),"
        " truncate(datum.query, 32)]"
    )
    return {
        "transform": calculate(
            delta="isValid(datum.prob_delta) ? datum.prob_delta : datum.answer_delta",
            heading=f"join({heading}, '\\n')",
        ),
        "usermeta": {"margin": 45},
        "columns": 3,
        "facet": ordinal(
            "heading",
            sort={"field": "place", "op": "min"},
            header={"labelExpr": "split(datum.value, '\\n')", "labelAnchor": "start"},
        ),
        "spec": {
            "width": 175,
            "height": 130,
            "layer": [
                layer({"type": "rule", "color": GREY}, y={"datum": 0, "type": "quantitative"}),
                drawn({"type": "rule", "strokeDash": [4, 3]}, "found_delta", _FOUND),
                drawn(thin, "visit_share", _VISITS, **joined),
                drawn(thin, "written_share", _WRITTEN, **joined),
                drawn({"type": "rule"}, "delta_low", _EFFECT, x=x, y2={"field": "delta_high"}),
                drawn(
                    {"type": "line", "point": {"size": 45}},
                    "delta",
                    _EFFECT,
                    **joined,
                    tooltip=tooltip("condition", "label", "delta", "delta_low", "delta_high"),
                ),
            ],
        },
    }
