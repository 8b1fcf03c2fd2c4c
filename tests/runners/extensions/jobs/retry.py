"""A whole job: it answers each question until it is right."""

from pts.runners.backend import Prefix
from pts.runners.fields import setting
from pts.runners.grading.gates import Checks
from pts.runners.job import Task
from pts.runners.observer import Observer
from pts.runners.question_job import Asked, QuestionJob
from pts.runners.question_sets import read_dataset
from pts.runners.scheduling import Records, Steps
from pts.runners.settings import QuestionSettings
from pts.store.warehouse import Warehouse


class RetrySettings(QuestionSettings):
    most_tries: int = setting(20, "Give up after so many.", ge=1)


class Retry(QuestionJob[RetrySettings]):
    kind, settings_type = "retry", RetrySettings

    def __init__(self, settings: RetrySettings, warehouse: Warehouse, observer: Observer) -> None:
        super().__init__(settings, warehouse, observer)
        self.take(read_dataset(settings), Checks())

    def steps(self, task: Task[Asked]) -> Steps[Records]:
        rollouts = self.rollouts_of(task, self.prompt(task.unit))
        for tries in range(1, self.settings.most_tries + 1):
            (draws,) = yield from rollouts.draw([Prefix()], tries)
            if draws[-1].success:
                break
        return [self.record(task, rollouts)]
