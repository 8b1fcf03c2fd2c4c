"""`pts discover`: does the direction between a search's pivots and their rivals steer the outcome?

The search has some questions, a layer and a strength are chosen on others, and the test has the
rest. A setting's contrast is the outcome's rate with the direction added, less that with it
subtracted. Each random direction chooses its own layer as the found one did, so that their ranks
stay fair.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.runners.backend import Ability, Edit, Prefix, Run
from pts.runners.backends.local.editing import Editor
from pts.runners.bootstrap import FEWEST_CLUSTERS
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.job import Description, Task
from pts.runners.lens.readout import chosen_layers
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel
from pts.runners.models.reference import reference_ids
from pts.runners.observer import Observer
from pts.runners.question_job import Asked, QuestionJob
from pts.runners.question_sets import read_dataset
from pts.runners.rollouts import Draw
from pts.runners.scheduling import Records, Steps
from pts.runners.steering.directions import matched_pairs, mean_difference, pivots_of
from pts.runners.steering.settings import DiscoverSettings
from pts.schema.ids import derive_seed
from pts.schema.inside import Direction, SteeringTrial
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.run_writer import RunWriter
from pts.store.runs import find_run, run_rows
from pts.store.warehouse import Warehouse

_FLUENCY_TOKENS = 96
_FEWEST_FOR_SPECIFIC = 19


class Setting(NamedTuple):
    kind: str
    """none, found, random or prompt."""
    direction: int = 0
    layer: int | None = None
    strength: float = 0.0
    """A share of the states' norm, with its sign. A prompt's is 1 or -1."""
    is_chosen: bool = False

    def both_ways(self) -> list["Setting"]:
        return [self, self._replace(strength=-self.strength)]


class Stage(NamedTuple):
    split: str
    settings: Sequence[Setting]


class Discover(QuestionJob[DiscoverSettings]):
    kind, settings_type = "discover", DiscoverSettings

    def __init__(
        self, settings: DiscoverSettings, warehouse: Warehouse, observer: Observer
    ) -> None:
        super().__init__(settings, warehouse, observer)
        self._search = find_run(warehouse, str(settings.run))
        if settings.random_null < _FEWEST_FOR_SPECIFIC:
            observer.warn(
                f"With a --random-null under {_FEWEST_FOR_SPECIFIC}, nothing is called specific."
            )
        self._pivots, self._stating = pivots_of(warehouse, self._search["run_id"])
        searched = [
            row["query"]
            for row in run_rows(warehouse, self._search["run_id"], "questions", "query")
        ]
        self.take(read_dataset(settings, whole=True), Checks())
        others = {unit.question.query: unit for unit in self.units if unit.grader}
        others = {query: others[query] for query in sorted(others.keys() - set(searched))}
        count = min(len(others), max(0, settings.max_examples - len(searched)))
        refuse_too_few(count)
        held_out = random.Random(settings.seed).sample(list(others.values()), count)
        self._choosing, self._testing = held_out[: count // 2], held_out[count // 2 :]
        self.units = [*self._choosing, *self._choosing, *self._testing]

    def needs(self) -> dict[Ability, str]:
        return {"edits of activations": "`pts discover`"}

    def load(self) -> None:
        super().load()
        model = self.backend.model
        assert isinstance(model, LanguageModel)
        if model.revision != self._search["model_revision"]:
            raise PtsError(
                f"run {self._search['run_id'][:12]} searched another model; give its --model"
            )
        self._model, anatomy, self._editor = model, Anatomy(model), Editor(model)
        self._layers, self._depth = chosen_layers(model, anatomy, self.settings), anatomy.num_layers
        better, worse = matched_pairs(model, self._pivots)
        self._found = mean_difference(anatomy, better, worse, self._layers)
        self._edit, self._kl = cache(self._edit_of), cache(self._kl_of)
        self._plain = self._reference_log_probs(None)

    def describe(self, runs: Sequence[Run]) -> Description:
        chosen = [unit.question.item_id for unit in self.units]
        own = {"workspace_layers": self._layers, "held_out": chosen, "pivots": len(self._pivots)}
        notes = {"num_layers": self._depth, "model_type": self._model.config.model_type}
        notes |= {
            "stating_the_answer": self._stating,
            "instructions": list(self.settings.instructions.values()),
        }
        return super().describe(runs) | Description(
            own, {"source_run_id": self._search["run_id"]}, notes
        )

    def stages(self, run: RunWriter) -> Iterator[Sequence[Asked]]:
        fractions, randoms = sorted(set(self.settings.fractions)), range(self.settings.random_null)

        def units(
            split: str, settings: Sequence[Setting], *, with_plain: bool = True
        ) -> list[Asked]:
            own = [Setting("none")] * with_plain + [
                way for one in settings for way in one.both_ways()
            ]
            questions = self._testing if split == "test" else self._choosing
            return [unit._replace(stage=Stage(split, own)) for unit in questions]

        layers = self.run.settings["workspace_layers"]
        yield units(
            "selection", [Setting("found", 0, layer, f) for layer in layers for f in fractions]
        )
        if not (usable := self._best("found", by="layer")):
            self.observer.warn("No strength keeps the model fluent; try smaller --fractions.")
            return
        best = usable[0]
        rivals = [Setting("random", n, one.layer, best.strength) for one in usable for n in randoms]
        if usable[1:]:
            yield units("selection", rivals, with_plain=False)
            rivals = self._best("random", by="direction")
        else:  # they have nothing to choose, and these units are only counted
            yield units("selection", (), with_plain=False)
        doses = [best._replace(strength=f, is_chosen=f == best.strength) for f in fractions]
        yield units("test", [*doses, Setting("prompt", strength=1.0), *rivals])

    def steps(self, task: Task[Asked]) -> Steps[Records]:
        records: list[Any] = [
            Direction(
                run_id=self.run.run_id, layer=layer, vector=tuple(own.tolist()), ref_norm=norm
            )
            for layer, (own, norm) in (self._found.items() if task.number == 0 else ())
        ]
        try:
            return records + (yield from self._trials(task))
        except UnsuitableQuestionError as error:
            self.observer.warn(f"Skipped question {task.unit.question.item_id}: {error}.")
            return records

    def _trials(self, task: Task[Asked]) -> Steps[list[SteeringTrial]]:
        question, (split, wanted) = task.unit.question, task.unit.stage
        count = self.settings.eval_samples if split == "test" else self.settings.selection_samples
        rollouts = self.rollouts_of(task, self.prompt(task.unit), needed=lambda _: 0)
        if self.sampling.max_new_tokens is None:  # the unsteered model fixes the budget
            yield from rollouts.draw([Prefix()], count, _purpose(Setting("none")))
        steered = [one for one in wanted if one.kind != "prompt"]
        found = yield from rollouts.draw_under(
            {_purpose(s): self._edit(*s[:4]) for s in steered}, count
        )
        drawn = dict(zip(steered, found, strict=True))
        for one in (one for one in wanted if one.kind == "prompt"):
            query = f"{question.query}\n\n{self.settings.instructions[int(one.strength)]}"
            told = self.prompt(task.unit._replace(question=replace(question, query=query)))
            own = self.rollouts_of(task, told, needed=lambda _: 0)
            (drawn[one],) = yield from own.draw([Prefix()], count, _purpose(one))
        return [self._trial(task, split, one, draws) for one, draws in drawn.items()]

    def _trial(
        self, task: Task[Asked], split: str, one: Setting, draws: Sequence[Draw]
    ) -> SteeringTrial:
        return SteeringTrial(
            run_id=self.run.run_id,
            question_index=task.number,
            dataset_item_id=task.unit.question.item_id,
            split=split,
            **one._asdict(),
            purpose=_purpose(one),
            samples=len(draws),
            successes=sum(bool(draw.success) for draw in draws),
            answered=sum(draw.answer is not None and not draw.is_forced for draw in draws),
            kl=self._kl(*one[:4])
            if one.kind == "found" or (one.kind, split) == ("random", "test")
            else None,
        )

    def _best(self, kind: str, *, by: str) -> list[Setting]:
        """Return the best setting of each layer or direction so far, the best of all first."""
        query = f"""
            select kind, direction, layer, strength from steering_contrasts
            where run_id = $1 and split = 'selection' and kind = $2
                and (kind = 'random' or kl <= $3 and reaches(coalesce(answered_ratio, 1), $4))
            qualify row_number() over (
                partition by {by} order by round(contrast, 9) desc, strength, layer
            ) = 1
            order by round(contrast, 9) desc, direction, layer"""
        limits = self.settings.max_kl, self.settings.min_answered_ratio
        with open_views(
            self.warehouse, ["steering_contrasts", "reaches"], [self.run.run_id]
        ) as connection:
            return [
                Setting(**row) for row in fetch(connection, query, self.run.run_id, kind, *limits)
            ]

    def _edit_of(
        self, kind: str, direction: int, layer: int | None, strength: float
    ) -> Edit | None:
        if layer is None:
            return None
        vector, norm = self._found[layer]
        if kind == "random":
            chance = torch.Generator().manual_seed(derive_seed(self.settings.seed, direction))
            vector = torch.randn(len(vector), generator=chance)
        unit = torch.nn.functional.normalize(vector, dim=0)
        return Edit({layer: (strength * norm * unit).to(self._model.device)})

    def _kl_of(self, *setting: Any) -> float:
        """Return the mean KL(unsteered ‖ steered) of the next token, along ordinary text."""
        steered = self._reference_log_probs(self._edit(*setting))
        return max(0.0, float((self._plain.exp() * (self._plain - steered)).nansum(dim=-1).mean()))

    @torch.inference_mode()
    def _reference_log_probs(self, edit: Edit | None) -> Tensor:
        model = self._model
        ids = torch.tensor([reference_ids(model)[:_FLUENCY_TOKENS]], device=model.device)
        with self._editor.of_rows([edit], torch.arange(ids.shape[1], device=ids.device)[None]):
            logits: Tensor = model.module(input_ids=ids, use_cache=False).logits[0]
        return logits.float().log_softmax(dim=-1)


def refuse_too_few(held_out: int) -> None:
    if held_out < 2 * FEWEST_CLUSTERS:
        raise PtsError(
            f"choosing and testing take {2 * FEWEST_CLUSTERS} questions that the search does not "
            f"have, and there are {held_out}; give more, or raise --num-items"
        )


def _purpose(one: Setting) -> str:
    """Name its series of rollouts."""
    return " ".join(str(part) for part in one[:4]) if one.kind != "none" else "unsteered"
