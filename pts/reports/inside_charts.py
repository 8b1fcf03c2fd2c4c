"""Charts of what is inside the model: tracked tokens, probes, steering and attention."""

from pts.reports.colours import BLUE, GREEN, GREY, ORANGE, SCALES
from pts.reports.specs import SHARE, WHOLE, Spec, layer, named, number, ordinal, tooltip

_PALE, _, _DARK = SCALES["readout_score"]["range"]
_ZERO = layer({"type": "rule", "color": GREY}, y={"datum": 0, "type": "quantitative"})


def tracks() -> Spec:
    x = number("generated_tokens", "generated tokens", **WHOLE)
    ranks = {"type": "log", "domain": [1, 1000], "range": [_DARK, _PALE], "clamp": True}
    cells = layer(
        "rect",
        x=x,
        x2={"field": "until"},
        y=ordinal("layer", "layer", sort="descending"),
        color=number("rank", "rank in the lens", scale=ranks, legend={"titleOrient": "left"}),
        tooltip=tooltip("layer", "generated_tokens", "rank", "readout_score"),
    )
    chances = layer(
        {"type": "line", "interpolate": "step-after"},
        "isValid(datum.chance)",
        x=x,
        y=number("chance", "measured chance", **SHARE),
        color={"field": "name", "title": None, "scale": {"range": [BLUE, ORANGE]}},
    )
    header = {"labelOrient": "top", "labelAngle": 0, "labelAnchor": "start", "labelFontSize": 12}
    ranked = {"facet": {"row": ordinal("name", header=header)}, "spec": cells | {"height": 110}}
    return {
        "usermeta": {"margin": 70},
        "vconcat": [
            chances | {"height": 80},
            ranked | {"transform": [{"filter": "isValid(datum.layer)"}]},
        ],
        "resolve": {"scale": {"x": "shared", "color": "independent"}},
    }


def probes() -> Spec:
    names = {"r2_probe": "states, position and baseline", "r2_states": "states alone"}
    names |= {"r2_control": "position and baseline", "r2_position": "position alone"}
    lines: Spec = {
        "x": number("layer", "layer", **WHOLE),
        "y": number("r2", "variance explained, held out"),
        "color": named(
            "knows", dict(zip(names.values(), (BLUE, GREEN, ORANGE, GREY), strict=True))
        ),
    }
    return {
        "height": 220,
        "usermeta": {"margin": 60},
        "transform": [
            {"fold": list(names), "as": ["column", "r2"]},
            {"calculate": f"{names}[datum.column]", "as": "knows"},
        ],
        "layer": [
            _ZERO,
            layer("line", **lines),
            layer(
                {"type": "point", "filled": True, "size": 70},
                "datum.is_shown && datum.column == 'r2_probe'",
                **lines,
            ),
        ],
    }


def doses() -> Spec:
    x, y = (
        number("strength", "strength, as a share of the states' norm"),
        number("delta", "change in P(success)"),
    )
    colour = named("kind", {"found": BLUE, "random": GREY, "prompt": ORANGE})
    found = "datum.kind == 'found'"
    return {
        "height": 260,
        "usermeta": {"margin": 60},
        "layer": [
            _ZERO,
            layer(
                {"type": "rule", "strokeDash": [4, 3]}, "datum.kind == 'prompt'", y=y, color=colour
            ),
            layer({"type": "point", "size": 18}, "datum.kind == 'random'", x=x, y=y, color=colour),
            layer(
                "rule",
                found,
                x=x,
                y=y | {"field": "delta_low"},
                y2={"field": "delta_high"},
                color=colour,
            ),
            layer({"type": "line", "color": BLUE}, f"{found} || datum.kind == 'none'", x=x, y=y),
            layer(
                {"type": "point", "filled": True, "opacity": 1},
                found,
                x=x,
                y=y,
                color=colour,
                size={"value": {"expr": "datum.is_chosen ? 130 : 40"}},
                tooltip=tooltip(
                    "layer", "strength", "rate", "delta", "delta_low", "delta_high", "kl"
                ),
            ),
        ],
    }


def suppression() -> Spec:
    scale = {"scheme": "redblue", "reverse": True, "domainMid": 0}
    axis = {"labelOverlap": True, "labelAngle": 0, "ticks": False}
    return {
        "height": 380,
        "usermeta": {"margin": 60},
        **layer(
            "rect",
            x=ordinal("masked", "masked sentence", axis=axis),
            y=ordinal("later", "later sentence", axis=axis),
            color=number(
                "excess", "ln KL, above its row's mean", scale=scale, legend={"titleOrient": "left"}
            ),
            tooltip=tooltip("masked", "later", "excess"),
        ),
    }


def heads() -> Spec:
    place: Spec = {
        "x": ordinal("layer", "layer", axis={"labelOverlap": True, "labelAngle": 0}),
        "y": ordinal("head", "head", axis={"labelOverlap": True}),
    }
    colour = number(
        "kurtosis", "kurtosis", scale={"range": [_PALE, _DARK]}, legend={"titleOrient": "left"}
    )
    return {
        "height": 220,
        "usermeta": {"margin": 60},
        "layer": [
            layer("rect", **place, color=colour, tooltip=tooltip("layer", "head", "kurtosis")),
            layer({"type": "point", "filled": True, "color": ORANGE}, "datum.is_receiver", **place),
        ],
    }
