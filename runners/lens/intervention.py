"""`pts intervene`: does a metatoken's direction, at its layer and position, decide the answer?

With h the state there and u the lens's unit direction, the edit is −strength · (h·u) u to remove
it, and strength · |h| u to add it. Each control adds a random vector of the edit's norm. Sampling
starts right after that position, and each condition has its own seeds and a fixed batch.

Random edits have real effects of their own, so the `interventions` view ranks the edit among them.
That takes many, and past the first few they are drawn only if the edit has an effect to rank.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.ingest.questions import QuestionSet
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.judge import judge_of
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.lens.readout import Lens
from pts.runners.models.loading import LanguageModel, current_threads, using_threads
from pts.runners.observer import Observer
from pts.runners.origins import Origins, UnverifiableError
from pts.runners.search.engine import RUNNER_VERSION
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.scenes import Scene, Scenes
from pts.runners.settings import InterventionSettings, LensSettings, ModelChoice, RunSettings
from pts.schema.events import EVENT_LATENT, CausalReasoningEvent
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Intervention, Manifest, Rollout
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, is_complete, list_runs
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

INTERVENTION_VERSION = 2
_FEWEST_FOR_SPECIFIC = 19
"""The edit's rank among this many controls can have a p-value of 0.05, which the view asks for."""
_CONTROLS_WITHOUT_EFFECT = 5
_READOUT_SLACK = {"float32": 0.02}
_HALF_PRECISION_SLACK = 0.15
_LEAST_SLACK = 0.002

Finder = Callable[[str], CausalReasoningEvent | None]


@dataclass(frozen=True)
class _Target:
    event: CausalReasoningEvent
    scene: Scene
    lens: Lens
    layer: int
    position: int
    state: Tensor
    direction: Tensor


def intervene(
    latents: Sequence[CausalReasoningEvent],
    find: Finder,
    warehouse: Warehouse,
    choice: ModelChoice,
    settings: InterventionSettings,
    rollouts: RunSettings,
    observer: Observer,
) -> str:
    """Test each latent event, and return the run's id. `find` looks up the source of an offset."""
    scenes = Scenes(
        origins=Origins(warehouse, choice),
        settings=rollouts,
        judge=judge_of(rollouts, observer),
        observer=observer,
    )
    locator = _Locator(scenes, find, settings.jlens_path, list_runs(warehouse))
    targets = [locator.locate(event) for event in latents]
    for caveat in {target.lens.caveat for target in targets} - {None}:
        observer.warn(str(caveat))
    if settings.random_directions < _FEWEST_FOR_SPECIFIC:
        observer.warn(
            f"With under {_FEWEST_FOR_SPECIFIC} --random-directions, nothing is called specific."
        )
    manifest = _manifest(targets, settings, rollouts, warehouse)
    manifest.settings["allow_model_mismatch"] = choice.allow_model_mismatch
    if is_complete(warehouse, manifest.run_id, observer.note):
        return manifest.run_id
    with using_threads(manifest.threads), RunWriter(Writer(warehouse), manifest) as run:
        done = {row["event_id"] for row in run.stored("interventions", "event_id")}
        observer.start(len(targets), done=len(done), unit="metatokens")
        for index, target in enumerate(targets):
            if target.event.event_id not in done:
                run.add(_measure(target, settings, manifest, observer, index), unit=index)
                run.flush()
    return manifest.run_id


class _Locator:
    def __init__(
        self, scenes: Scenes, find: Finder, jlens_path: str | None, runs: list[dict[str, Any]]
    ) -> None:
        self._scenes, self._find, self._jlens_path = scenes, find, jlens_path
        self._runs, self._lens = {run["run_id"]: run for run in runs}, cache(Lens)
        self._model: LanguageModel | None = None

    def locate(self, event: CausalReasoningEvent) -> _Target:
        try:
            return self._located(event)
        except (UnverifiableError, UnsuitableQuestionError) as error:
            raise PtsError(f"cannot intervene on {event.event_id}: {error}") from error

    def _located(self, event: CausalReasoningEvent) -> _Target:
        layer, token_id, offset = event.layer, event.token_id, event.position
        if event.event_type != EVENT_LATENT:
            raise UnverifiableError(f"it is a {event.event_type}; see `latent_metatokens` for ids")
        if layer is None or token_id is None or offset is None:
            raise UnverifiableError("it lacks its layer, position or token id")
        anchor = self._find(str(event.metadata.get("source_event_id"))) if offset < 0 else event
        if anchor is None:
            raise UnverifiableError("the event that its offset counts from is not in the warehouse")
        scene = self._scenes.of(anchor)
        model = self._model = self._model or scene.engine.model
        if scene.engine.model is not model:
            raise UnverifiableError("it is of another model than the events before it")
        position = len(scene.context) + (offset if offset < 0 else -1)
        lens = self._lens_of(event, model)
        if position < 0 or not 0 <= token_id < len(model.tokenizer):
            raise UnverifiableError("its offset or its token is out of range")
        states = lens.anatomy.block_outputs(scene.context, layers=[layer], positions=[position])
        # Reading it again shows that the model, the lens and the place are the event's own.
        score = float(lens.scores(states, [layer])[0, 0, token_id])
        slack = _READOUT_SLACK.get(model.dtype_name, _HALF_PRECISION_SLACK)
        stored = event.score or 0
        # The slack alone would pass a weak readout that is now gone.
        if abs(score - stored) > min(slack, _LEAST_SLACK + abs(stored) / 2):
            raise UnverifiableError(
                f"it reads as {score:.3f} now, not {event.score:.3f}; "
                "give the --model and --jlens-path that read it"
            )
        state, direction = states[0, 0].float(), lens.direction(layer, token_id)
        if not direction.isfinite().all() or not direction.any():
            raise UnverifiableError("its token has no direction at that layer")
        return _Target(event, scene, lens, layer, position, state, direction)

    def _lens_of(self, event: CausalReasoningEvent, model: LanguageModel) -> Lens:
        run = self._runs.get(event.origin_run_id or event.run_id or "", {})
        path = self._jlens_path or run.get("settings", {}).get("jlens_path")
        settings = LensSettings.checked(
            readout_method=event.readout_method,
            jlens_path=None if event.readout_method == "logit_lens" else path,
        )
        lens = self._lens(model, settings)
        if event.metadata.get("jlens_hash") not in (None, lens.identity.get("jlens_hash")):
            raise UnverifiableError(f"{path} is not the lens that read it; see --jlens-path")
        if not 0 <= (event.layer or 0) < lens.anatomy.num_layers:
            raise UnverifiableError(f"{model.model_id} has no layer {event.layer}")
        return lens


def _measure(
    target: _Target,
    settings: InterventionSettings,
    manifest: Manifest,
    observer: Observer,
    index: int,
) -> Intervention:
    scene, state, name = target.scene, target.state, target.event.event_id
    size = state.norm() if settings.mode == "add" else -(state @ target.direction)
    edit = settings.strength * size * target.direction
    chance = torch.Generator().manual_seed(derive_seed(manifest.seed, name))
    controls = torch.randn(settings.random_directions, len(state), generator=chance).to(state)
    edits = [edit * 0, edit, *(controls * edit.norm() / controls.norm(dim=1, keepdim=True))]
    # A position in the prompt keeps the rest of the prompt.
    ids = scene.context[: max(target.position + 1, len(scene.prompt))]

    def draw(number: int) -> list[Rollout]:
        scene.engine.sampler.forget_prefills()
        anatomy, stream = (
            target.lens.anatomy,
            digest(name, settings.mode, settings.strength, number),
        )
        with anatomy.adding(edits[number], layer=target.layer, position=target.position):
            batch = scene.draw(ids, stream=stream, batch_size=manifest.batch_size)
        observer.advance_to(index + (number + 1) / len(edits))
        return batch

    drawn = [draw(0), draw(1)]
    untouched, edited = map(Estimate.of, drawn)
    delta = Effect(0, 0, untouched, edited).interval()
    has_effect = delta[0] > 0 or delta[1] < 0
    drawn += map(draw, range(2, len(edits))[: None if has_effect else _CONTROLS_WITHOUT_EFFECT])
    observer.advance_to(index + 1)
    others = map(Estimate.of, drawn[2:])
    pooled = Estimate.of(rollout for batch in drawn[2:] for rollout in batch)
    excess = Effect(0, 0, pooled, edited).interval()
    return Intervention(
        run_id=manifest.run_id,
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
        truncated=sum(r.finish_reason == "length" for batch in drawn for r in batch),
        delta_low=delta[0],
        delta_high=delta[1],
        excess_low=excess[0],
        excess_high=excess[1],
    )


def _manifest(
    targets: Sequence[_Target],
    settings: InterventionSettings,
    rollouts: RunSettings,
    warehouse: Warehouse,
) -> Manifest:
    engine = targets[0].scene.engine
    model = engine.model
    identity = settings.model_dump(include={"mode", "strength", "random_directions"}) | {
        "num_samples": rollouts.num_samples,
        "grader_source_hash": choose_graders(
            rollouts.oracle, QuestionSet(None, []), required=False
        ).source_hash,
        "intervention_version": INTERVENTION_VERSION,
        "runner_version": RUNNER_VERSION,
    }
    described = [
        {
            "event_id": target.event.event_id,
            "answers": target.scene.question.answers,
            "grader": target.scene.grader.name,
            **vars(target.scene.engine.settings.sampling),
            **target.lens.identity,
        }
        for target in targets
    ]
    data_hash, sources = digest(described), {target.event.run_id for target in targets}
    run_id = digest(
        identity, data_hash, rollouts.seed, model.revision, model.dtype_name, model.device.type
    )
    earlier, longest = earlier_attempt(warehouse, run_id), max(len(t.scene.prompt) for t in targets)
    return Manifest(
        run_id=run_id,
        kind="intervene",
        source_run_id=sources.pop() if len(sources) == 1 else None,
        model_id=model.model_id,
        model_revision=model.revision,
        data_hash=data_hash,
        grader=", ".join(sorted({target.scene.grader.name for target in targets})),
        seed=rollouts.seed,
        **model.runtime(),
        batch_size=rollouts.batch_size or earlier.get("batch_size") or engine.batch_size(longest),
        threads=earlier.get("threads") or current_threads(),
        sampler_path=engine.sampler.decoder.name,
        settings=identity
        | {
            "events": described,
            "jlens_path": settings.jlens_path,
            "resampling": rollouts.model_dump(mode="json", exclude_defaults=True),
        },
        **provenance(),
    )
