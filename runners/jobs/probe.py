"""`pts probe`: what a run's traces held inside, set against their outcomes and curves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pts.runners.backend import Run
from pts.runners.job import Description, Task
from pts.runners.job_settings import ProbeSettings
from pts.runners.lens import contrast, curve_probe
from pts.runners.lens.readout import Lens
from pts.runners.lens.tracking import MOST_POSITIONS, Reading, Tracker
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.searched import TraceJob, distinct
from pts.schema.inside import LensTest, ProbeError, Track
from pts.schema.records import QuestionRecord
from pts.store.runs import run_rows
from pts.store.warehouse import Warehouse

_LAYERS = 8
_STATES_HELD = 8000
"""At each layer, for the linear probe."""


class ProbeTraces(TraceJob[ProbeSettings, QuestionRecord | None]):
    """Its last unit is the tests. States are not stored, so a resumed run reads them again."""

    kind, settings_type, unit_name = "probe", ProbeSettings, "steps"

    def __init__(
        self, settings: ProbeSettings, warehouse: Warehouse, observer: Observer, name: str
    ) -> None:
        super().__init__(settings, warehouse, observer, name)
        self.units = [*self.questions, None]
        self._readings: dict[int, list[Reading]] = {}

    def load(self) -> None:
        super().load()
        lens = Lens(self.model, self.settings, most_layers=_LAYERS)
        if lens.caveat:
            self.observer.warn(lens.caveat)
        curves = len(run_rows(self.warehouse, self.source["run_id"], "curves", "trace_id"))
        rows = min(MOST_POSITIONS, max(2, _STATES_HELD // max(1, curves)))
        self._tracker = Tracker(
            self.model, lens, self.settings.track, rows, self.source["settings"].get("pattern")
        )

    def describe(self, runs: Sequence[Run]) -> Description:
        lens = self._tracker.lens
        return super().describe(runs) | Description(
            lens.identity | {"workspace_layers": lens.layers}
        )

    def work(self, task: Task[QuestionRecord | None]) -> Iterable[Any]:
        return self._read(task.unit) if task.unit else self._tests()

    def _read(self, question: QuestionRecord) -> list[Track]:
        index, gold = question.question_index, next(iter(question.answers), None)
        searched = distinct(self.traces(question))
        if self.source["outcome"]:  # its curves are of a behaviour, and not of any answer
            gold, searched = (
                None,
                [s._replace(trace=replace(s.trace, answer=None)) for s in searched],
            )
        found = list(
            self._tracker.read(searched, gold, run_id=self.run.run_id, question_index=index)
        )
        self._readings[index] = [reading for reading, _ in found]
        return [track for _, tracks in found for track in tracks]

    def _tests(self) -> Iterator[LensTest | ProbeError]:
        for question in self.questions:
            if question.question_index not in self._readings:
                self._read(question)
        readings = [self._readings[question.question_index] for question in self.questions]
        rng, layers, run_id = (
            np.random.default_rng(self.settings.seed),
            self._tracker.lens.layers,
            self.run.run_id,
        )
        errors = curve_probe.held_out_errors(readings, rng)
        with_curves = sum(bool(len(reading.points)) for own in readings for reading in own)
        for test, results in {
            "own_answer": contrast.own_answers(readings, rng),
            "contrast": contrast.right_against_wrong(readings, rng),
            "curve_probe": curve_probe.beats_the_control(errors, with_curves, rng),
        }.items():
            for result in results:
                values = result._asdict()
                layer, label = layers[values.pop("layer_index")], self._label(result.token_id)
                yield LensTest(run_id=run_id, test=test, layer=layer, label=label, **values)
        for row in errors:
            values = row._asdict() | {
                "question_index": self.questions[row.question_index].question_index
            }
            yield ProbeError(run_id=run_id, layer=layers[values.pop("layer_index")], **values)

    def _label(self, token_id: int | None) -> str | None:
        if token_id is None or token_id == contrast.GOLD:
            return None if token_id is None else "(the gold answer)"
        return decode(self.model.tokenizer, [token_id])
