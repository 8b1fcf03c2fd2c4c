"""What the runs over a dataset of questions share: their manifest, and how they announce it."""

from typing import Any

from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.choose import Grading
from pts.runners.grading.types import Grader
from pts.runners.models.loading import current_threads
from pts.runners.sampling.types import TokenIds
from pts.runners.search.engine import Engine
from pts.schema.records import Manifest, QuestionRecord
from pts.store.provenance import provenance


def manifest_of(
    run_id: str,
    kind: str,
    engine: Engine,
    dataset: QuestionSet,
    grading: Grading,
    earlier: dict[str, Any],
    extra_settings: dict[str, Any],
) -> Manifest:
    """Describe this attempt. Batch shapes perturb logits, so it keeps an earlier attempt's."""
    model, settings = engine.model, engine.settings
    longest_prompt = engine.longest_prompt(dataset.questions)
    batch_size = settings.batch_size or earlier.get("batch_size")
    return Manifest(
        run_id=run_id,
        kind=kind,
        model_id=earlier.get("model_id") or model.model_id,
        model_revision=model.revision,
        dataset_id=earlier.get("dataset_id") or dataset.dataset_id,
        data_hash=dataset.data_hash,
        grader=grading.name,
        seed=settings.seed,
        batch_size=batch_size or engine.batch_size(longest_prompt),
        threads=earlier.get("threads") or current_threads(),
        **engine.runtime(),
        settings=settings.model_dump(mode="json")
        | engine.identity()
        | extra_settings
        | {
            "query_key": dataset.query_key,
            "answer_key": dataset.answer_key,
        }
        | grading.settings,
        **provenance(),
    )


def question_record(
    manifest: Manifest,
    index: int,
    question: Question,
    grader: Grader | None,
    prompt: TokenIds | None,
    skip_reason: str | None,
) -> QuestionRecord:
    return QuestionRecord(
        run_id=manifest.run_id,
        question_index=index,
        dataset_item_id=question.item_id,
        query=question.query,
        answers=question.answers,
        grader=grader.name if grader else None,
        prompt_length=len(prompt) if prompt else None,
        skip_reason=skip_reason,
        history=[message._asdict() for message in question.history] or None,
        source_id=question.source_id,
        source_fields=question.other_fields(manifest.settings["query_key"]),
    )


def describe_run(manifest: Manifest, earlier: dict[str, Any]) -> str:
    place = f"{manifest.device} in {manifest.dtype}" if manifest.device else manifest.hardware
    text = (
        f"{'Resuming' if earlier else 'Starting'} run {manifest.run_id[:12]}: "
        f"{manifest.model_id} on {place}, "
        f"{manifest.settings['prompt_format']} prompts, batches of {manifest.batch_size}."
    )
    if earlier and earlier["batch_size"] != manifest.batch_size:
        text += f" It began with batches of {earlier['batch_size']}, so rounding may differ."
    if manifest.sampler_path == "no_cache":
        text += " The model's cache does not reproduce its logits, so sampling will be slow."
    return text
