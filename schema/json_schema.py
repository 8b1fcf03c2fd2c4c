"""The JSON Schema of an event line. `make docs` writes it to `event.schema.json`."""

import json

from pydantic.json_schema import models_json_schema

from pts.schema.events import EVENT_KINDS


def event_json_schema() -> str:
    references, definitions = models_json_schema(
        [(kind, "validation") for kind in EVENT_KINDS.values()], title="CausalReasoningEvent"
    )
    for definition in definitions["$defs"].values():
        definition["required"] = ["event_type", *definition["required"]]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "oneOf": list(references.values()),
        **definitions,
    }
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"
