"""How far a grader, a pattern or a judge agrees with the labels on a user's own traces."""

from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.questions import id_in
from pts.ingest.traces.given import GivenTrace
from pts.runners.backend import Asking
from pts.runners.grade import Grade
from pts.runners.grading.choose import choose_graders, describe_data
from pts.runners.grading.judging import open_judge
from pts.runners.grading.types import Grader, UnsuitableQuestionError
from pts.runners.observer import Observer
from pts.runners.scheduling import answered
from pts.runners.search.estimates import Estimate
from pts.runners.settings import RunSettings
from pts.runners.trace_sets import as_read, read_trace_set
from pts.store.warehouse import Warehouse

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "1", "1.0", "c"), True),
    **dict.fromkeys(("false", "no", "n", "0", "0.0", "i"), False),
}


@dataclass
class Agreement:
    grader: str | None
    counts: Counter[tuple[bool, bool]] = field(default_factory=Counter)
    """By label and verdict."""
    unlabelled: int = 0
    disagreements: list[dict[str, Any]] = field(default_factory=list)
    failures: list[dict[str, Any]] = field(default_factory=list)

    def report(self) -> dict[str, Any]:
        counts, total = self.counts, self.counts.total()
        agreed = Estimate(counts[True, True] + counts[False, False], total)
        labelled, said = (
            sum(n for pair, n in counts.items() if pair[side]) / total for side in (0, 1)
        )
        by_chance = labelled * said + (1 - labelled) * (1 - said)
        low, high = agreed.wilson_interval()
        return {
            "grader": self.grader,
            "traces": total,
            "agreed": agreed.successes,
            "agreement": agreed.rate,
            "agreement_low": max(0.0, low),
            "agreement_high": min(1.0, high),
            "kappa": (agreed.rate - by_chance) / (1 - by_chance) if by_chance < 1 else None,
            "false_yes": counts[False, True],
            "false_no": counts[True, False],
            "unlabelled": self.unlabelled,
            "disagreements": self.disagreements,
            "failures": self.failures,
        }


def agreement(
    settings: RunSettings, label_key: str, warehouse: Warehouse, observer: Observer
) -> Agreement:
    given = read_trace_set(settings, warehouse)
    grading = choose_graders(settings.oracle, given.dataset, required=True, behaviour=settings)
    observer.note(describe_data(given.dataset, grading))
    result = Agreement(grading.name)
    pairs = [
        (t, grader) for own, grader in zip(given.traces, grading.graders, strict=True) for t in own
    ]
    labels = [_label(trace, label_key) for trace, _ in pairs]
    rows = [(*pair, label) for pair, label in zip(pairs, labels, strict=True) if label is not None]
    if not rows:
        raise PtsError(
            f"no trace has a {label_key}; the fields are {brief(list(pairs[0][0].fields), 200)}"
        )
    result.unlabelled = len(pairs) - len(rows)
    judge = open_judge(settings, vars(settings), observer) if settings.judge else None

    def compare(trace: GivenTrace, grader: Grader | None, label: bool) -> Asking[None]:
        about = {"line": trace.entry.line, "id": id_in(trace.fields), "label": label}
        try:
            if grader is None:
                raise UnsuitableQuestionError("it has no answer to be graded by")
            grade = Grade(grader, trace.question, None, (), judge_backend=judge)
            graded = yield from grade.of_text(as_read(trace.response))
        except UnsuitableQuestionError as error:
            result.failures.append(about | {"problem": str(error)})
            return
        result.counts[label, bool(graded.success)] += 1
        if graded.success != label:
            said = {"response": trace.response.text, "judge_reply": graded.judge_reply}
            result.disagreements.append(about | said)

    with closing(judge) if judge else nullcontext():
        answered((compare(*row) for row in rows), judge)
    if not result.counts:
        raise PtsError(f"no trace could be graded: {result.failures[0]['problem']}")
    for listed in (result.disagreements, result.failures):
        listed.sort(key=lambda row: row["line"])
    return result


def _label(trace: GivenTrace, key: str) -> bool | None:
    value = trace.field_text(key).lower()
    if value and value not in _TRUTHS:
        raise PtsError(f"line {trace.entry.line}: its {key} is {brief(value)}, not true or false")
    return _TRUTHS.get(value)
