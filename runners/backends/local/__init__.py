"""`--backend local`: a model in this process."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from pts.errors import PtsError
from pts.runners.backend import (
    PLANNED_TOKENS,
    Ability,
    Backend,
    Completion,
    Preview,
    Request,
    Run,
    Scores,
    TokenIds,
)
from pts.runners.backends.local.background import in_the_background
from pts.runners.backends.local.distribution import scores_of
from pts.runners.backends.local.sampler import LocalSampler, automatic_batch_size
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, current_threads, local_model
from pts.runners.observer import Observer
from pts.runners.settings import BackendSettings, SamplingSettings


class Local(Backend):
    abilities: ClassVar[frozenset[Ability]] = frozenset({"hidden states", "edits of activations"})
    model: LanguageModel

    def __init__(
        self, settings: BackendSettings, observer: Observer, loaded: LanguageModel | None = None
    ) -> None:
        """A caller's `loaded` model may serve its grader too, so the two never overlap."""
        super().__init__(settings, observer)
        self._may_overlap = loaded is None
        self.model = loaded or local_model(settings)

    @cached_property
    def sampler(self) -> LocalSampler:
        sampler = LocalSampler(self.model, on_tokens=self.observer.count_tokens)
        if sampler.decoder.name == "no_cache":
            self.observer.note("The model's cache does not reproduce its logits, so this is slow.")
        return sampler

    @cached_property
    def _anatomy(self) -> Anatomy:
        return Anatomy(self.model)

    def identity(self, runs: Sequence[Run]) -> dict[str, Any]:
        return self.model.identity

    def runtime(self, sampling: SamplingSettings) -> dict[str, Any]:
        return self.model.runtime() | {"sampler_path": self.sampler.decoder.name}

    def usual_batch_size(self, sampling: SamplingSettings, longest_prompt: int) -> int:
        longest = longest_prompt + (sampling.max_new_tokens or PLANNED_TOKENS)
        return automatic_batch_size(self.model, sampling, longest)

    def score(
        self, prompt: TokenIds, generated: TokenIds, sampling: SamplingSettings
    ) -> Scores | None:
        try:
            anatomy = self._anatomy
        except PtsError:  # its blocks cannot be told apart
            return None
        return scores_of(anatomy, prompt, generated, sampling)

    def sample(self, requests: Sequence[Request], preview: Preview) -> Sequence[Completion]:
        sampler, rows = self.sampler, self.rows_for(requests)
        # With torch on several CPU threads, sampling from a second thread takes a third longer.
        # Only a grader of the user's own, which may wait on something, can make up for that.
        is_parallel = self.model.device.type == "cpu" and current_threads() > 1
        if self._may_overlap and (self.has_slow_previews or not is_parallel):
            return in_the_background(sampler, requests, rows, preview)
        return sampler.sample(requests, batch_size=rows)
