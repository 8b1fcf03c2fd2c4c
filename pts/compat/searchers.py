"""Searchers: `pts run`, one question at a time. A storage that is a warehouse gets all of it."""

import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from pts.collection.event_storage import EventStorage, warehouse_of
from pts.compat.linking import EventLinker, attach_all
from pts.compat.oracles import as_grader
from pts.errors import PtsError, brief
from pts.ingest.questions import Question
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.job_settings import EnrichSettings
from pts.runners.settings import DEFAULT_MODEL, RunSettings
from pts.schema.events import EMITTED, EVENT_FORK, EVENT_SPAN, CausalReasoningEvent
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.runners.search.one_question import OneQuestion

_LOG = logging.getLogger("pts")
_USUAL = RunSettings()
_ADJUSTABLE = (
    *("prob_threshold", "temperature", "top_p", "top_k", "min_p", "max_new_tokens"),
    *("num_samples", "batch_size", "seed"),
)


class BasePTSSearcher:
    """Further keywords are the settings of `pts run`, such as `prompt_format` or `intervention`."""

    granularity: ClassVar[str] = "token"

    def __init__(
        self,
        model_name: str | None = None,
        tokenizer_name: str | None = None,
        oracle: Any = None,
        device: str | None = None,
        prob_threshold: float = _USUAL.prob_threshold,
        temperature: float = _USUAL.temperature,
        top_p: float = _USUAL.top_p,
        top_k: int = _USUAL.top_k,
        min_p: float = _USUAL.min_p,
        max_new_tokens: int | None = _USUAL.max_new_tokens,
        num_samples: int = 20,
        batch_size: int | None = None,
        trust_remote_code: bool = False,
        max_cache_size: int = 4096,
        log_level: int | str | None = None,
        debug_mode: bool = False,
        model: Any = None,
        tokenizer: Any = None,
        *,
        event_storage: EventStorage | None = None,
        token_storage: EventStorage | None = None,
        dtype: Any = "auto",
        seed: int = _USUAL.seed,
        **settings: Any,
    ) -> None:
        from pts.runners.models.loading import load_model, wrap_model

        self.oracle, self.prob_threshold, self.num_samples = oracle, prob_threshold, num_samples
        self.temperature, self.top_p, self.top_k, self.min_p = temperature, top_p, top_k, min_p
        self.max_new_tokens, self.batch_size, self.seed = max_new_tokens, batch_size, seed
        self._fixed = {"granularity": self.granularity} | settings
        self._settings()
        if debug_mode or log_level is not None:
            _LOG.setLevel(logging.DEBUG if debug_mode else log_level or logging.NOTSET)
        # An empty storage is falsy, so `or` would replace the caller's.
        given = [storage for storage in (event_storage, token_storage) if storage is not None]
        self.event_storage = self.token_storage = given[0] if given else EventStorage()
        self._language_model = (
            wrap_model(model, tokenizer, model_name)
            if model is not None
            else load_model(
                str(model_name or DEFAULT_MODEL),
                tokenizer_name=tokenizer_name,
                device=device and str(device),
                dtype=str(dtype or "auto").removeprefix("torch."),
                trust_remote_code=trust_remote_code,
            )
        )
        self.model, self.tokenizer = self._language_model.module, self._language_model.tokenizer
        self.model_name = self._language_model.model_id
        self._estimate = lru_cache(maxsize=max_cache_size)(self._new_estimate)

    def _settings(self, **overrides: Any) -> RunSettings:
        current = {name: getattr(self, name) for name in _ADJUSTABLE}
        return RunSettings.checked(**self._fixed | current | overrides)

    def estimate_success_probability(
        self,
        query: str,
        prefix: str = "",
        num_samples: int | None = None,
        system_prompt: str | None = None,
        category: str | None = None,
    ) -> float:
        """Return P(success) after `prefix`: generated text, or an event's whole context."""
        samples = self.num_samples if num_samples is None else num_samples
        own = {"system_prompt": system_prompt, "num_samples": samples, "granularity": "token"}
        settings = self._settings(**own)
        return self._estimate(settings, query, prefix, id(self.oracle))

    def _new_estimate(self, settings: RunSettings, query: str, prefix: str, _oracle: int) -> float:
        return self._job(settings, Question(query, query), None, prefix, None).estimate()

    def _job(
        self,
        settings: RunSettings,
        question: Question,
        dataset_id: str | None,
        text: str | None,
        warehouse: Warehouse | None,
    ) -> "OneQuestion":
        from pts.runners.search.one_question import Given, OneQuestion

        oracle, query = self.oracle, question.query
        grader = None if oracle is None else as_grader(oracle, query, is_stored=bool(warehouse))
        if settings.measures_success and oracle is None:
            raise PtsError("success cannot be measured without an oracle; pass one, as MathOracle")
        if settings.measures_success and grader is None:
            raise PtsError(f"the oracle has no answer for {brief(query)}")
        given = Given(self._language_model, question, grader, dataset_id, text)
        return OneQuestion(settings, given, warehouse)

    def _search(
        self,
        query: str,
        trace: str | None,
        dataset_id: str | None,
        item_id: str | None,
        **overrides: Any,
    ) -> Iterator[CausalReasoningEvent]:
        warehouse, name = (
            warehouse_of(self.event_storage),
            None if item_id is None else str(item_id),
        )
        job = self._job(
            self._settings(**overrides),
            Question(name or query, query),
            dataset_id,
            trace,
            warehouse,
        )
        job.has_item_id = name is not None
        try:
            events = job.events()
        except UnsuitableQuestionError as error:
            _LOG.warning("skipped %s: %s", brief(query), error)
            return iter(())
        # Programs for these classes expect only codelion/pts's kinds. A warehouse keeps the rest.
        events = [event for event in events if event.event_type not in (EVENT_SPAN, EVENT_FORK)]
        if warehouse is None:
            self.event_storage.add_events(events)
        return iter(events)


class TokenPTSSearcher(BasePTSSearcher):
    def search(
        self,
        query: str,
        system_prompt: str | None = None,
        task_type: str = _USUAL.task_type,
        dataset_id: str | None = None,
        item_id: str | None = None,
        max_generations: int = _USUAL.max_generations,
        min_prob: float = _USUAL.min_prob,
        max_prob: float = _USUAL.max_prob,
        category: str | None = None,
    ) -> Iterator[CausalReasoningEvent]:
        yield from self._search(
            *(query, None, dataset_id, item_id),
            system_prompt=system_prompt,
            task_type=task_type,
            max_generations=max_generations,
            min_prob=min_prob,
            max_prob=max_prob,
        )

    search_pivotal_tokens = search


class SentencePTSSearcher(BasePTSSearcher):
    granularity = "sentence"

    def search(
        self,
        query: str,
        reasoning_trace: str | None = None,
        system_prompt: str | None = None,
        task_type: str = _USUAL.task_type,
        dataset_id: str | None = None,
        item_id: str | None = None,
        min_prob: float = _USUAL.min_prob,
        max_prob: float = _USUAL.max_prob,
        category: str | None = None,
    ) -> Iterator[CausalReasoningEvent]:
        """Search `reasoning_trace`, or else one sampled answer."""
        yield from self._search(
            *(query, reasoning_trace, dataset_id, item_id),
            system_prompt=system_prompt,
            task_type=task_type,
            max_generations=1,
            min_prob=min_prob,
            max_prob=max_prob,
        )

    search_thought_anchors = search


class LatentPTSSearcher(BasePTSSearcher):
    granularity = "latent"

    def probe(
        self,
        query: str,
        reasoning_trace: str | None = None,
        system_prompt: str | None = None,
        task_type: str = _USUAL.task_type,
        dataset_id: str | None = None,
        item_id: str | None = None,
        stride: int = _USUAL.probe_stride,
    ) -> list[CausalReasoningEvent]:
        """Read `reasoning_trace`, or else one sampled answer."""
        settings = {"system_prompt": system_prompt, "task_type": task_type, "probe_stride": stride}
        found = self._search(
            query, reasoning_trace, dataset_id, item_id, max_generations=1, **settings
        )
        return list(found)

    def enrich(
        self,
        events: Iterable[CausalReasoningEvent],
        window_before: int = _USUAL.window_before,
        allow_model_mismatch: bool = False,
    ) -> list[CausalReasoningEvent]:
        """Return the latent events before each token and sentence, linked to it both ways."""
        from pts.runners.jobs.enrich import enrich_in_memory

        sources = {event.event_id: event for event in events if event.event_type in EMITTED}
        own = vars(self._settings(window_before=window_before))
        settings = EnrichSettings.taken_from(own | {"allow_model_mismatch": allow_model_mismatch})
        latents = enrich_in_memory(list(sources.values()), self._language_model, settings)
        linked = [*latents, *sources.values()]
        links = EventLinker(threshold=0, window=window_before).link(linked, attach=False)
        attach_all(linked, [link for link in links if link.source_event_id not in sources])
        self.event_storage.add_events(latents)
        return latents


PivotalTokenSearcher = TokenPTSSearcher
ThoughtAnchorSearcher = SentencePTSSearcher
