"""What lighteval writes with --save-details."""

from pts.errors import PtsError
from pts.ingest.named_records import Record
from pts.ingest.traces.given import Exchange, Format, Response, text_in, token_ids_in
from pts.ingest.traces.rendered import as_asked

COLUMNS = (("doc.query", "model_response"), ("__doc__.query", "__model_response__"))
"""Either pair tells it."""


def _read(record: Record) -> Exchange:
    parts = {name.strip("_"): value for name, value in record.items()}
    doc, said = parts["doc"], parts["model_response"]
    if not said.get("text"):
        raise PtsError("its task scores options by their likelihood, so it has no trace")
    prompt, index = said.get("input"), doc.get("gold_index")
    asked, rendered, _ = (
        as_asked(prompt, token_ids_in(said.get("input_tokens")))
        if prompt and isinstance(prompt, str)
        else ({"question": prompt or doc["query"]}, None, "")
    )
    if asked["question"] == prompt and rendered:
        asked["question"] = doc["query"]
    golds = [doc["choices"][i] for i in (index if isinstance(index, list) else [index])]
    ids, thoughts = (dict(enumerate(said.get(k) or ())) for k in ("output_tokens", "reasonings"))
    responses = [
        Response(text_in(text, "text"), thoughts.get(n), token_ids=token_ids_in(ids.get(n)))
        for n, text in enumerate(said["text"])
    ]
    fields = {"id": doc.get("id"), "task_name": doc.get("task_name"), **(parts.get("metric") or {})}
    stops = tuple(filter(None, doc.get("stop_sequences") or ())) if rendered else ()
    return Exchange(asked | {"answer": golds}, responses, fields, rendered, stops)


FORMAT = Format("lighteval details", _read)
