"""A whole job: it answers each question until it is right."""

from pts.runners.backend import Prefix
from pts.runners.fields import setting
from pts.runners.question_job import QuestionJob
from pts.runners.question_sets import read_dataset
from pts.runners.settings import QuestionSettings


class RetrySettings(QuestionSettings):
    most_tries: int = setting(20, "Give up after so many.", ge=1)


class Retry(QuestionJob):
    kind, settings_type = "retry", RetrySettings

    def __init__(self, settings, warehouse, observer):
        super().__init__(settings, warehouse, observer)
        self.take(read_dataset(settings), checks=None)

    def steps(self, task):
        rollouts = self.rollouts_of(task, self.prompt(task.unit))
        for tries in range(1, self.settings.most_tries + 1):
            (draws,) = yield from rollouts.draw([Prefix()], tries)
            if draws[-1].success:
                return [self.record(task, rollouts)]
        return [self.record(task, rollouts, "it was never right")]
