"""The settings of an export, and what an export in progress needs."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pts.exports.sources import Sources
from pts.runners.grading.judge import Judge
from pts.runners.observer import Observer
from pts.runners.settings import ModelChoice, Positive, RunSettings
from pts.schema.values import Probability, SignedUnit
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.runners.models.loading import LanguageModel
    from pts.runners.origins import Origins

Layer = Annotated[int, Field(ge=0)]


class ExportSettings(ModelChoice):
    format: Literal[
        "causal_events",
        "metatokens",
        "pivotal_tokens",
        "thought_anchors",
        "dpo",
        "steering",
        "reasoning_patterns",
    ]
    min_prob_delta: Probability = 0.1
    min_readout_score: SignedUnit | None = None
    max_pairs: int | None = Field(None, ge=1)
    seed: int = Field(42, ge=0, lt=2**32)
    allow_mixed: bool = False

    balance: bool = False
    num_candidates: Positive = 10
    find_rejected_tokens: bool = False
    tokens_output_path: str | None = None

    layer_nums: tuple[Layer, ...] = Field((19, 23, 27), min_length=1)
    select_layer: Layer | None = None
    num_clusters: Positive = 10
    pca_components: Positive = 50

    hf_push: bool = False
    hf_repo_id: str | None = None
    private: bool = False

    @model_validator(mode="after")
    def _check_upload(self) -> Self:
        if self.hf_push != bool(self.hf_repo_id) or (self.private and not self.hf_push):
            raise ValueError("uploading takes both --hf-push and --hf-repo-id")
        return self


@dataclass(kw_only=True)
class Export:
    path: Path
    settings: ExportSettings
    rollouts: RunSettings = field(default_factory=RunSettings)
    """The dataset, grader and sampler for pivots that have no run in the warehouse."""
    warehouse: Warehouse | None = None
    model: "LanguageModel | None" = None
    judge: Judge | None = None
    observer: Observer = field(default_factory=Observer)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many events gave no record, by reason."""
    url: str | None = None
    """Where it was uploaded."""

    @classmethod
    def from_options(cls, path: Path, *, save_tokens: bool = False, **options: Any) -> Self:
        if save_tokens:
            options.setdefault("tokens_output_path", path.with_name(f"{path.name}.tokens.jsonl"))
        options = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in options.items()}
        rollouts = RunSettings.for_resampling(options)
        settings = ExportSettings.checked(**options)
        return cls(path=path, settings=settings, rollouts=rollouts)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.warehouse)

    def origins(self) -> "Origins":
        from pts.runners.origins import Origins

        return Origins(self.warehouse, self.settings, self.model)
