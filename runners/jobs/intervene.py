"""`pts intervene`: does a metatoken's direction, at its layer and position, decide the answer?

With h the state there and u the lens's unit direction, the edit is −strength · (h·u) u to remove
it, and strength · |h| u to add it. Each control adds a random vector of the edit's norm. Sampling
starts right after that position, and each condition has its own seeds and a fixed batch.

Random edits have real effects of their own, so the `interventions` view ranks the edit among them.
That takes many, and past the first few they are drawn only if the edit has an effect to rank.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from pts.errors import PtsError, brief
from pts.runners.backend import Ability, Edit, Prefix, Run
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.job import Description, Task
from pts.runners.job_settings import InterventionSettings
from pts.runners.lens.readout import Lens
from pts.runners.models.loading import LanguageModel
from pts.runners.observer import Observer
from pts.runners.places import UnverifiableError
from pts.runners.resampling import Judged, ResamplingJob, Site, Sites
from pts.runners.rollouts import Draw
from pts.runners.scheduling import Records, Steps
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.settings import LensSettings
from pts.schema.events import EVENT_LATENT, CausalReasoningEvent
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Intervention
from pts.store.stored_events import Reader, Stored
from pts.store.warehouse import Warehouse

_FEWEST_FOR_SPECIFIC = 19
"""The edit's rank among this many controls can have a p-value of 0.05, which the view asks for."""
_CONTROLS_WITHOUT_EFFECT = 5
_READOUT_SLACK = {"float32": 0.02}
_HALF_PRECISION_SLACK = 0.15
_LEAST_SLACK = 0.002


class _Latent(NamedTuple):
    event: CausalReasoningEvent
    anchor: Judged
    """The event itself, or the one that its offset counts from."""
    lens: LensSettings


@dataclass(frozen=True)
class _Target:
    site: Site
    lens: Lens
    position: int
    state: Tensor
    direction: Tensor


class Intervene(ResamplingJob[InterventionSettings, _Latent]):
    kind, version, settings_type, unit_name = "intervene", 3, InterventionSettings, "metatokens"

    def __init__(
        self,
        settings: InterventionSettings,
        warehouse: Warehouse,
        observer: Observer,
        event_ids: Sequence[str],
    ) -> None:
        super().__init__(settings, warehouse, observer)
        events, sites = Stored(Reader(warehouse)), Sites(settings, warehouse, observer)
        self.units = []
        for event_id in dict.fromkeys(event_ids):
            if (event := events.get(event_id)) is None:
                raise PtsError(
                    f"there is no event {brief(event_id)}; see `latent_metatokens` for ids"
                )
            with _about(event):
                self.units.append(self._latent(event, events, sites))
        self.first = self.units[0].anchor.placed
        if settings.random_directions < _FEWEST_FOR_SPECIFIC:
            observer.warn(
                f"With under {_FEWEST_FOR_SPECIFIC} --random-directions, "
                "nothing is called specific."
            )

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        event_ids = [described["event_id"] for described in values["events"]]
        return cls(InterventionSettings.taken_from(values), warehouse, observer, event_ids)

    def needs(self) -> dict[Ability, str]:
        return {"edits of activations": "`pts intervene`"}

    def load(self) -> None:
        super().load()
        self._lens, self._targets = cache(Lens), dict[str, _Target]()
        for latent in self.units:
            with _about(latent.event):
                self._targets[latent.event.event_id] = self._target(latent)
        for caveat in {target.lens.caveat for target in self._targets.values()} - {None}:
            self.observer.warn(str(caveat))

    def describe(self, runs: Sequence[Run]) -> Description:
        events = [
            {"event_id": u.event.event_id, **u.anchor.identity, **target.lens.identity}
            for u, target in zip(self.units, self._targets.values(), strict=True)
        ]
        described = self.describe_events(runs, [(u.event, u.anchor) for u in self.units])
        return described | Description({}, {"data_hash": digest(events)}, {"events": events})

    def steps(self, task: Task[_Latent]) -> Steps[Records]:
        settings, name = self.settings, task.unit.event.event_id
        target = self._targets[name]
        site, state = target.site, target.state
        size = state.norm() if settings.mode == "add" else -(state @ target.direction)
        edit = settings.strength * size * target.direction
        chance = torch.Generator().manual_seed(derive_seed(settings.seed, name))
        controls = torch.randn(settings.random_directions, len(state), generator=chance).to(state)
        controls *= edit.norm() / controls.norm(dim=1, keepdim=True)
        # A position in the prompt keeps the rest of the prompt.
        generated = site.context[len(site.prompt) : target.position + 1]
        rollouts = self.rollouts_at(task, digest(name, settings.mode, settings.strength), site)

        def measure(purpose: str, vector: Tensor | None) -> Steps[list[Draw]]:
            layer, prefix = task.unit.event.layer or 0, Prefix(generated, len(generated))
            own = None if vector is None else Edit({layer: vector}, position=target.position)
            return (yield from rollouts.draw([prefix], settings.num_samples, purpose, edit=own))[0]

        untouched = Estimate.of((yield from measure("untouched", None)))
        edited = Estimate.of((yield from measure("edited", edit)))
        delta, others = Effect(0, 0, untouched, edited).interval(), []
        has_effect = delta[0] > 0 or delta[1] < 0
        for number, control in enumerate(
            controls[: None if has_effect else _CONTROLS_WITHOUT_EFFECT]
        ):
            others.append(Estimate.of((yield from measure(f"random {number}", control))))
        excess = Effect(0, 0, sum(others[1:], others[0]), edited).interval()
        measured = Intervention(
            run_id=self.run.run_id,
            question_index=task.number,
            event_id=name,
            mode=settings.mode,
            strength=settings.strength,
            token_index=target.position,
            state_norm=float(state.norm()),
            edit_norm=float(edit.norm()),
            samples=edited.samples,
            successes_untouched=untouched.successes,
            successes_edited=edited.successes,
            successes_random=tuple(estimate.successes for estimate in others),
            truncated=sum(draw.finish_reason == "length" for draw in rollouts.drawn),
            delta_low=delta[0],
            delta_high=delta[1],
            excess_low=excess[0],
            excess_high=excess[1],
        )
        return [measured]

    def _latent(self, event: CausalReasoningEvent, events: Stored, sites: Sites) -> _Latent:
        if event.event_type != EVENT_LATENT:
            raise UnverifiableError(f"it is a {event.event_type}; see `latent_metatokens` for ids")
        if event.layer is None or event.token_id is None or event.position is None:
            raise UnverifiableError("it lacks its layer, position or token id")
        source_id = str(event.metadata.get("source_event_id"))
        anchor = events.get(source_id) if event.position < 0 else event
        if anchor is None:
            raise UnverifiableError("the event that its offset counts from is not in the warehouse")
        run = sites.places.runs.get(event.origin_run_id or event.run_id or "", {})
        path = self.settings.jlens_path or run.get("settings", {}).get("jlens_path")
        lens = LensSettings.checked(
            readout_method=event.readout_method,
            jlens_path=None if event.readout_method == "logit_lens" else path,
        )
        return _Latent(event, sites.judged(anchor), lens)

    def _target(self, latent: _Latent) -> _Target:
        event, model, site = latent.event, self.backend.model, self.site(latent.anchor)
        assert isinstance(model, LanguageModel)
        layer, token_id, offset = event.layer or 0, event.token_id or 0, event.position or 0
        position, lens = len(site.context) + min(offset, -1), self._lens(model, latent.lens)
        if event.metadata.get("jlens_hash") not in (None, lens.identity.get("jlens_hash")):
            raise UnverifiableError(
                f"{latent.lens.jlens_path} is not the lens that read it; see --jlens-path"
            )
        if not 0 <= layer < lens.anatomy.num_layers:
            raise UnverifiableError(f"{model.model_id} has no layer {layer}")
        if position < 0 or not 0 <= token_id < len(model.tokenizer):
            raise UnverifiableError("its offset or its token is out of range")
        states = lens.anatomy.block_outputs(site.context, layers=[layer], positions=[position])
        # Reading it again shows that the model, the lens and the place are the event's own.
        score, stored = float(lens.scores(states, [layer])[0, 0, token_id]), event.score or 0
        slack = _READOUT_SLACK.get(model.dtype_name, _HALF_PRECISION_SLACK)
        # The slack alone would pass a weak readout that is now gone.
        if abs(score - stored) > min(slack, _LEAST_SLACK + abs(stored) / 2):
            raise UnverifiableError(
                f"it reads as {score:.3f} now, not {event.score:.3f}; "
                "give the --model and --jlens-path that read it"
            )
        direction = lens.direction(layer, token_id)
        if not direction.isfinite().all() or not direction.any():
            raise UnverifiableError("its token has no direction at that layer")
        return _Target(site, lens, position, states[0, 0].float(), direction)


@contextmanager
def _about(event: CausalReasoningEvent) -> Iterator[None]:
    try:
        yield
    except (UnverifiableError, UnsuitableQuestionError) as error:
        raise PtsError(f"cannot intervene on {event.event_id}: {error}") from error
