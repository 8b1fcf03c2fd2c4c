"""`pts build-vector` and `pts steer`. They measure nothing, so they store no run."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pts.errors import PtsError
from pts.ingest.texts import read_texts
from pts.runners.backend import Prefix, Request, TokenIds
from pts.runners.backends.local.distribution import next_tokens
from pts.runners.backends.local.sampler import LocalSampler
from pts.runners.lens.readout import chosen_layers
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, local_model
from pts.runners.models.text import decode_after, encode_prompt
from pts.runners.observer import Observer
from pts.runners.searched import TraceJob
from pts.runners.settings import BackendSettings, ModelChoice, SamplingSettings
from pts.runners.steering import directions, vectors
from pts.runners.steering.settings import BuildSettings, SteerSettings
from pts.store.warehouse import Warehouse
from pts.text import count_of


def build_vector(
    settings: BuildSettings, folder: Path, warehouse: Warehouse, observer: Observer
) -> None:
    if settings.run:
        source = TraceJob[ModelChoice, None](
            settings, Warehouse.open(warehouse.path), observer, settings.run
        )
        pivots, stating = directions.pivots_of(source.warehouse, source.source["run_id"])
        observer.note(
            f"{count_of(len(pivots), 'pivotal token')}; {stating} more only state the answer."
        )
        source.load()
        model, method = source.model, "pts_matched_pairs"
        sides = list(directions.matched_pairs(model, pivots))
    else:
        texts = [_texts_in(str(name)) for name in (settings.positive, settings.negative)]
        model, method = _model_of(settings), "mean_difference"
        sides = [[_encoded(model, text, is_chat=False) for text in own] for own in texts]
    anatomy = Anatomy(model)
    found = directions.mean_difference(
        anatomy, sides[0], sides[1], chosen_layers(model, anatomy, settings)
    )
    counts = {"num_positive": len(sides[0]), "num_negative": len(sides[1])}
    vector = vectors.Vector.adding(
        found,
        {"model_id": model.model_id, "num_layers": anatomy.num_layers},
        behavior=settings.behavior,
        provenance={"method": method, "position": "last", "backend": "torch"} | counts,
    )
    vectors.save_vector(folder, vector, model.config.model_type, observer.warn)


def steered(settings: SteerSettings, observer: Observer) -> Iterator[tuple[str, Any]]:
    """Yield a name and a text, or the next tokens' probabilities, for each side that is wanted."""
    stack = list(map(vectors.load_vector, settings.vector))
    model = _model_of(settings)
    anatomy = Anatomy(model)
    for vector, _ in stack:
        if warning := vectors.check_fits(vector, model, anatomy.width, anatomy.num_layers):
            observer.warn(warning)
    edit = vectors.edit_of(stack)
    if settings.gguf:
        vectors.write_control_vector(Path(settings.gguf), edit, model.config.model_type)
        observer.note(f"Serve it with: llama-server --control-vector {settings.gguf} ...")
    if settings.prompt is None:
        return
    prompt = _encoded(model, settings.prompt, is_chat=settings.chat)
    edits = {"unsteered": None, "steered": edit} if settings.compare else {"steered": edit}
    if settings.next_tokens:
        plain = SamplingSettings(temperature=1, top_k=0, top_p=1)
        for name, own in edits.items():
            likeliest = list(next_tokens(model, prompt, plain, own).items())[: settings.next_tokens]
            yield (
                name,
                [
                    (token, decode_after(model.tokenizer, prompt, [token]), p)
                    for token, p in likeliest
                ],
            )
        return
    room = min(settings.max_tokens, (model.context_window or 2**31) - len(prompt))
    sampling = SamplingSettings.taken_from(vars(settings) | {"max_new_tokens": room})
    requests = [Request(prompt, Prefix(), settings.seed, sampling, own) for own in edits.values()]
    for name, (ids, _, reason) in zip(edits, LocalSampler(model).sample(requests), strict=True):
        yield name, decode_after(model.tokenizer, prompt, ids[: -1 if reason == "stop" else None])


def _model_of(settings: Any) -> LanguageModel:
    return local_model(BackendSettings.taken_from(vars(settings) | {"backend": None}))


def _texts_in(source: str) -> list[str]:
    if not Path(source).is_file():
        raise PtsError(f"there is no file {source}")
    if not (texts := read_texts(source)[0]):
        raise PtsError(f"{source} has no text; write one example on each line")
    return texts


def _encoded(model: LanguageModel, text: str, *, is_chat: bool) -> TokenIds:
    if is_chat and not getattr(model.tokenizer, "chat_template", None):
        raise PtsError(f"{model.model_id} has no chat template; leave out --chat")
    ids = encode_prompt(
        model.tokenizer, text, use_chat=is_chat, system_prompt=None, today=datetime.now()
    )
    if not 0 < len(ids) < (model.context_window or 2**31):
        raise PtsError(f"a text of {len(ids)} tokens does not fit {model.model_id}")
    return ids
