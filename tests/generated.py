"""The committed files that are generated from the source. `make docs` rewrites them."""

from pathlib import Path

from pts.schema.json_schema import event_json_schema

ROOT = Path(__file__).parents[1]
GENERATED = {ROOT / "schema" / "event.schema.json": event_json_schema}

if __name__ == "__main__":
    for path, generate in GENERATED.items():
        path.write_text(generate(), encoding="utf-8")
