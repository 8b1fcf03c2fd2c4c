"""Charts of tokens, sentences and latent events."""

from pts.reports.colours import ANSWERS, BLUE, GREEN, GREY, ORANGE, PURPLE
from pts.reports.specs import (
    SHARE,
    WHOLE,
    Spec,
    calculate,
    colour_of,
    layer,
    named,
    number,
    ordinal,
    signed,
    spaced,
    tooltip,
)

_INK = "#1f2937"


def curve() -> Spec:
    """Pivots are triangles over the curve, anchors are bars under them, and spans are shaded."""
    fitted = "!datum.event_type"
    pivots, anchors = (f"datum.event_type == '{k}'" for k in ("pivotal_token", "thought_anchor"))
    finding = tooltip("label", "position", "prob_delta")
    is_selected = "datum.event_id == selected"
    words = {"type": "text", "fontSize": 11, "limit": 130}
    # Only the largest are named, on two lines in turn, so that names seldom collide.
    named_pivots = [
        {"filter": f"{pivots} && datum.effect_size > 0"},
        {"window": [{"op": "row_number", "as": "rank"}], "sort": [_descending("effect_size")]},
        {"filter": "datum.rank <= max(2, width / 110)"},
        {"window": [{"op": "row_number", "as": "turn"}], "sort": [{"field": "position"}]},
        *calculate(name=f"'«' + truncate(datum.label, 14) + '» ' + {signed('prob_delta')}"),
    ]
    return {
        "height": 160,
        "params": [{"name": "selected", "value": ""}],
        "usermeta": {"margin": 62},
        "encoding": {"x": number("position", "token, counted from the prompt's start", **WHOLE)},
        "resolve": {"scale": {"color": "independent"}},
        "layer": [
            *_stretches("decisive_span", "prob_delta", "''"),
            layer(
                {"type": "area", "interpolate": "step-after", "color": GREY, "opacity": 0.22},
                fitted,
                y=number("prob_low", "P(success)", **SHARE),
                y2={"field": "prob_high"},
            ),
            layer(
                {"type": "line", "interpolate": "step-after", "color": _INK},
                fitted,
                y=number("prob", "P(success)"),
            ),
            layer(
                {"type": "rule", "strokeWidth": 6, "opacity": 0},
                fitted,
                tooltip=tooltip("label", "position", "prob", "prob_low", "prob_high", "rollouts"),
            ),
            layer(
                {"type": "line", "strokeDash": [4, 3], "color": PURPLE, "point": {"color": PURPLE}},
                "datum.event_type == 'forced_answer'",
                y=number("prob", "P(success)"),
                tooltip=tooltip("label", "position", "prob"),
            ),
            layer(
                {"type": "rule", "y": -6, "cursor": "pointer"},
                anchors,
                x2={"field": "token_end"},
                size={"value": {"expr": f"{is_selected} ? 8 : 5"}},
                color=colour_of("thought_anchor", "shade", "sentence Δ"),
                tooltip=finding,
            ),
            layer(
                {"type": "rule", "strokeDash": [3, 3], "color": GREY},
                pivots,
                size={"value": {"expr": f"{is_selected} ? 2.5 : 1"}},
            ),
            layer(
                {"type": "point", "y": -20, "size": 170, "opacity": 1, "cursor": "pointer"}
                | {"filled": True, "stroke": _INK, "strokeWidth": 0.7},
                pivots,
                shape={"value": {"expr": "datum.shade > 0 ? 'triangle-up' : 'triangle-down'"}},
                color=colour_of("pivotal_token", "shade", "token Δ"),
                tooltip=finding,
            ),
            {"transform": named_pivots}
            | layer(
                words
                | {"y": {"expr": "datum.turn % 2 ? -35 : -48"}}
                | {
                    "align": {
                        "expr": "scale('x', datum.position) > width - 60 ? 'right' : 'center'"
                    }
                },
                text={"field": "name"},
            ),
        ],
    }


def answers() -> Spec:
    """A line for each answer, with forks shaded behind them."""
    fitted, y = "!datum.event_type", number("prob", "P(answer)", **SHARE)
    name = "isValid(datum.answer) ? truncate(datum.answer, 24) : '(others, or none)'"
    colour: Spec = {"field": "name", "type": "nominal", "title": None, "scale": {"range": ANSWERS}}
    colour |= {"sort": {"field": "place", "op": "min"}, "legend": {"symbolOpacity": 1}}
    return {
        "height": 160,
        "params": [{"name": "selected", "value": ""}],
        "usermeta": {"margin": 62},
        "transform": calculate(
            name=f"({name}) + (datum.is_own ? ' (its own)' : '')",
            place="datum.is_own ? 0 : isValid(datum.answer) ? 1 : 2",
        ),
        "encoding": {"x": number("position", "token, counted from the prompt's start", **WHOLE)},
        "resolve": {"scale": {"color": "independent"}},
        "layer": [
            *_stretches("answer_fork", "answer_delta", "'P(' + datum.name + ') '"),
            {
                "transform": [{"filter": fitted}],
                "encoding": {"color": colour},
                "layer": [
                    layer(
                        {"type": "area", "interpolate": "step-after", "opacity": 0.13},
                        y=y | {"field": "prob_low", "stack": None},
                        y2={"field": "prob_high"},
                    ),
                    layer(
                        {"type": "line", "interpolate": "step-after"},
                        y=y,
                        tooltip=tooltip("answer", "position", "prob", "prob_low", "prob_high"),
                    ),
                ],
            },
        ],
    }


def _stretches(kind: str, delta: str, name: str) -> list[Spec]:
    """Each is shaded, with its size written on it."""
    own = [
        {"filter": f"datum.event_type == '{kind}'"},
        *calculate(
            first="datum.position - 0.5",
            last="datum.token_end - 0.5",
            middle="(datum.first + datum.last) / 2",
            size=f"{name} + {signed(delta)}",
        ),
    ]
    outline = {"stroke": _INK, "strokeWidth": {"expr": "datum.event_id == selected ? 1 : 0"}}
    shade = layer(
        {"type": "rect", "cursor": "pointer", "fillOpacity": 0.8} | outline,
        x={"field": "first"},
        x2={"field": "last"},
        color=colour_of(kind, "shade", "") | {"legend": None},
        tooltip=tooltip("label", "position", delta),
    )
    words = {"type": "text", "fontSize": 11, "y": -7 if kind == "answer_fork" else 9}
    size = layer(words, x={"field": "middle"}, text={"field": "size"})
    return [{"transform": own} | shade, {"transform": own} | size]


def _descending(field: str) -> Spec:
    return {"field": field, "order": "descending"}


def grid(readout: str) -> Spec:
    """Wraps like text, at `per_band` positions, so that every cell has room for its token.

    The 8 positions before `selected_at` are shaded.
    """
    title = "lens cosine" if readout == "readout_cosine" else "lens probability"
    text = {"type": "text", "fontSize": 11, "limit": 56}
    y = ordinal("layer", "layer", sort="descending", axis={"domain": False, "ticks": False})
    hover = tooltip("label", "category", "layer", "position", readout, "readout_surprise")
    heads = "datum.row == 1"
    follows_a_gap = "isValid(datum.previous) && datum.position - datum.previous > 1"
    return {
        "params": [{"name": "per_band", "value": 10}, {"name": "selected_at", "value": None}],
        "usermeta": {"margin": 45, "band_step": 60},
        "transform": [
            {
                "window": [{"op": "row_number", "as": "rank"}],
                "groupby": ["position", "layer"],
                "sort": [_descending("readout_surprise"), _descending(readout)],
            },
            {"filter": "datum.rank == 1"},
            {"window": [{"op": "dense_rank", "as": "column"}], "sort": [{"field": "position"}]},
            {"window": [{"op": "row_number", "as": "row"}], "groupby": ["position"]},
            {
                "window": [{"op": "lag", "field": "position", "as": "previous"}],
                "groupby": ["row"],
                "sort": [{"field": "position"}],
            },
            *calculate(
                band="floor((datum.column - 1) / per_band)",
                slot="(datum.column - 1) % per_band",
                read=spaced("label"),
                written=f"({follows_a_gap} ? '… ' : '') + {spaced('token')}",
            ),
        ],
        "facet": {"row": {"field": "band", "type": "ordinal", "header": None}},
        "spacing": 12,
        "spec": {
            "width": {"step": 60},
            "height": {"step": 19},
            "encoding": {"x": ordinal("slot", axis=None)},
            "layer": [
                layer(
                    {"type": "rect", "y": -28, "y2": -1, "color": "#dfe3e9"},
                    f"{heads} && selected_at && inrange(selected_at - datum.position, [1, 8])",
                ),
                layer(
                    {"type": "rect", "stroke": "white"},
                    y=y,
                    color=colour_of(readout, readout, title),
                    tooltip=hover,
                ),
                layer(
                    text | {"color": {"expr": f"datum.{readout} > 0.68 ? 'white' : '{_INK}'"}},
                    y=y,
                    text={"field": "read"},
                    tooltip=hover,
                ),
                layer(text | {"y": -8, "fontWeight": "bold"}, heads, text={"field": "written"}),
                layer(
                    text | {"y": -21, "fontSize": 9, "color": GREY},
                    heads,
                    text={"field": "position"},
                ),
            ],
        },
    }


def effects(scale: str) -> Spec:
    fall, rise = (PURPLE, GREEN) if scale == "thought_anchor" else (ORANGE, BLUE)
    colour = {
        "value": {
            "expr": f"datum.is_ruled_out ? '{GREY}' : datum.prob_delta > 0 ? '{rise}' : '{fall}'"
        }
    }
    x: Spec = {
        "title": "change in P(success)",
        "scale": {"domain": [-1, 1]},
        "axis": {"tickCount": 5},
    }
    in_context = "'…' + datum.before + '«' + datum.label + '»'"
    name = in_context if scale == "pivotal_token" else "trim(datum.label)"
    y = ordinal("name", sort={"field": "place"}, axis={"ticks": False, "domain": False})
    hover = tooltip(
        "label", "query", "prob_delta", "delta_low", "delta_high", "n_before", "n_after"
    )
    return {
        "height": {"step": 19},
        "usermeta": {"margin": 200 if scale == "pivotal_token" else 290},
        "transform": calculate(name=f"datum.place + '. ' + {name}"),
        "layer": [
            layer({"type": "rule", "color": GREY}, x={"datum": 0, "type": "quantitative"}),
            layer(
                {"type": "rule", "strokeWidth": 2},
                "isValid(datum.delta_low)",
                x=number("delta_low", **x),
                x2={"field": "delta_high"},
                y=y,
                color=colour,
            ),
            layer(
                {"type": "point", "filled": True, "size": 70, "opacity": 1},
                x=number("prob_delta", **x),
                y=y,
                color=colour,
                shape={"value": {"expr": "datum.is_ruled_out ? 'cross' : 'circle'"}},
                angle={"value": 45},
            ),
            # A whole row, its name included, answers the pointer.
            layer(
                {"type": "rule", "strokeWidth": 19, "opacity": 0, "cursor": "pointer"}
                | {"x": -120, "x2": "width"},
                y=y,
                tooltip=hover,
            ),
        ],
    }


def places() -> Spec:
    """For each value, bars by fifth of the trace and then by kind of sentence, under headings."""
    results = {"won": BLUE, "lost": ORANGE, "turned": GREY}
    fifths = [f"{start}–{start + 20}% through" for start in range(0, 100, 20)]
    headings = ["Place in the trace", "Kind of sentence"]
    always = [headings[0], *fifths, headings[1]]
    weight = {"expr": f"indexof({headings}, datum.value) < 0 ? 'normal' : 'bold'"}
    kind = "isValid(datum.bin) ? replace(datum.bin, regexp('_', 'g'), ' ') : '(not recorded)'"
    value = "isValid(datum.value) ? truncate(datum.value, 30) + ': ' : "
    value += "datum.values > 1 ? '(no value): ' : ''"
    header = {"labelOrient": "top", "labelAngle": 0, "labelAnchor": "start", "labelFontSize": 12}
    header |= {"labelExpr": "replace(datum.value, regexp('^[0-9]+ '), '')"}
    return {
        "usermeta": {"margin": 140},
        "transform": [
            {"fold": list(results), "as": ["result", "events"]},
            *calculate(
                own=f"!datum.placed ? {always}[0] : "
                f"datum.axis == 'fifth' ? {fifths}[toNumber(datum.bin) - 1] : {kind}",
                group=f"datum.place + ' ' + ({value}) + datum.placed + ' of ' + datum.traces"
                " + ' traces have a place'",
                where=f"[datum.own, {', '.join(map(repr, always))}]",
                is_own=str([1] + [0] * len(always)),
            ),
            {"flatten": ["where", "is_own"]},
            *calculate(
                count="datum.is_own * datum.events",
                order=f"(indexof({always}, datum.where) + 99) % 99",
            ),
        ],
        "facet": {"row": ordinal("group", header=header)},
        "resolve": {"axis": {"x": "independent"}},
        "spec": {"height": {"step": 17}}
        | layer(
            "bar",
            x=number("count", "traces", axis=WHOLE["axis"]),
            y=ordinal(
                "where",
                sort={"field": "order", "op": "min"},
                axis={"ticks": False, "labelPadding": 6, "labelFontWeight": weight},
            ),
            color=named("result", results),
            tooltip=tooltip("value", "where", *results, "placed", "traces"),
        ),
    }


def categories() -> Spec:
    return {
        "height": {"step": 12},
        "usermeta": {"margin": 150},
        **layer(
            "bar",
            x=number("events", "events", axis=WHOLE["axis"], stack=None),
            y=ordinal("category", sort={"field": "events", "op": "max", "order": "descending"}),
            yOffset={"field": "event_type"},
            color=named(
                "event_type",
                {
                    "pivotal_token": "#374151",
                    "thought_anchor": "#b6bcc6",
                    "decisive_span": "#7b8494",
                },
            ),
            tooltip=tooltip("event_type", "category", "events"),
        ),
    }
