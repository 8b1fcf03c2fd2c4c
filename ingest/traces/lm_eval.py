"""What lm-evaluation-harness writes with --log_samples."""

from pts.errors import PtsError
from pts.ingest.named_records import Record, structure_in, value_of
from pts.ingest.questions import QUERY_KEYS
from pts.ingest.traces.given import Exchange, Format, Response
from pts.ingest.traces.rendered import as_asked

COLUMNS = ("doc_id", "arguments", "resps")

_BULKY = ("arguments", "resps", "doc_hash", "prompt_hash", "target_hash")
_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_USUAL_LIMIT = 256


def _read(record: Record) -> Exchange:
    request = value_of(record, "arguments.gen_args_0") or value_of(record, "arguments.0")
    prompt, options = request.values() if isinstance(request, dict) else request
    texts = value_of(record, "resps.0")
    if not isinstance(options, dict) or not all(isinstance(text, str) for text in texts):
        raise PtsError("its task scores options by their likelihood, so it has no trace")
    # For a chat API, the prompt is the messages, as JSON in a list of one.
    messages = structure_in(prompt[0]) if isinstance(prompt, list) else None
    asked, rendered, _ = ({"question": messages}, None, "") if messages else as_asked(prompt)
    # In a raw prompt, any examples come before the document's own question.
    own = next(filter(None, (value_of(record, f"doc.{key}") for key in QUERY_KEYS)), None)
    if isinstance(own, str) and asked["question"] == prompt and own in prompt:
        asked["question"] = prompt[prompt.rindex(own) :].removesuffix("Answer:").strip()
    stops = options.get("until") or []
    limit = next(filter(None, map(options.get, _LIMITS)), _USUAL_LIMIT)
    return Exchange(
        asked | {"answer": structure_in(record["target"])},
        [Response(text, token_limit=int(limit)) for text in texts],
        {"id": record["doc_id"]} | {k: v for k, v in record.items() if k not in _BULKY},
        rendered,
        tuple(filter(None, [stops] if isinstance(stops, str) else stops)),
    )


FORMAT = Format("lm-evaluation-harness samples", _read)
