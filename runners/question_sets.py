"""The questions that a command's settings name."""

from pts.ingest.questions import STARTER_ID, QuestionSet, read_questions
from pts.runners.checkpoints.record import check_data
from pts.runners.settings import DataSettings


def read_dataset(settings: DataSettings, *, whole: bool = False) -> QuestionSet:
    values = vars(settings)
    check_data(
        values.get("model") or "", settings.dataset or STARTER_ID, settings.config, settings.split
    )
    names = {"config", "split", "query_key", "answer_key", "prompt_template", "seed"}
    names |= set() if whole else {"sample_size", "max_examples"}
    return read_questions(settings.dataset, **settings.model_dump(include=names))
