"""The questions that a command's settings name."""

from pts.ingest.questions import STARTER_ID, QuestionSet, read_questions
from pts.runners.checkpoints.record import check_data
from pts.runners.settings import RunSettings


def read_dataset(settings: RunSettings, *, whole: bool = False) -> QuestionSet:
    check_data(settings.model, settings.dataset or STARTER_ID, settings.config, settings.split)
    return read_questions(
        settings.dataset,
        config=settings.config,
        split=settings.split,
        query_key=settings.query_key,
        answer_key=settings.answer_key,
        prompt_template=settings.prompt_template,
        sample_size=None if whole else settings.sample_size,
        max_examples=None if whole else settings.max_examples,
        seed=settings.seed,
    )
