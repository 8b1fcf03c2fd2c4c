"""The settings of an export, and what an export in progress needs."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pts.exports.sources import Sources
from pts.runners.fields import REQUIRED, Layers, Positive, Settings, setting
from pts.runners.grading.by_query import GraderOf
from pts.runners.job_settings import PairSettings
from pts.runners.observer import Observer
from pts.schema.values import Probability, SignedUnit
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.runners.models.loading import LanguageModel

Format = Literal[
    "causal_events",
    "metatokens",
    "pivotal_tokens",
    "thought_anchors",
    "dpo",
    "kto",
    "stepwise",
    "steering",
    "reasoning_patterns",
]


class Visibility(Settings):
    private: bool = setting(False, "Keep the hub repository private.", shown="as its owner has set")


class ExportSettings(Visibility, PairSettings):
    format: Format = setting(
        REQUIRED,
        "causal_events, metatokens, pivotal_tokens, thought_anchors, dpo, kto, stepwise "
        "or steering.",
    )
    allow_mixed: bool = setting(False, "Export several models or graders together.")
    min_readout_score: SignedUnit | None = setting(
        None, "The least readout of a latent event.", "--min-score"
    )
    granularity: Literal["token", "sentence", "span"] | None = setting(
        None,
        "dpo, kto: only findings of a token, sentence or span. stepwise: what a step is.",
        shown="all findings; sentence",
    )
    step_threshold: Probability = setting(0.5, "stepwise: a true step's least chance of success.")
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = setting(
        None, "dpo, kto, stepwise: put about this share of the questions in NAME.test.jsonl."
    )
    find_rejected_tokens: bool = setting(False, "dpo: fail if a partner cannot be sampled.")
    save_tokens: bool = setting(False, "dpo: also write the pivots with their partners.")
    tokens_output_path: str | None = setting(None, "dpo: where.", shown="OUTPUT.tokens.jsonl")
    layer_nums: Layers = setting((19, 23, 27), "steering: the first is read.")
    select_layer: Annotated[int, Field(ge=0)] | None = setting(
        None, "steering: the block to read instead."
    )
    include_harmful: bool = setting(False, "steering: also findings that hurt.")
    num_clusters: Positive = setting(10, "steering: k-means clusters.")
    pca_components: Positive = setting(50, "steering: before k-means.")
    hf_push: bool = setting(False, "Then upload it, as `pts push` does.")
    hf_repo_id: str | None = setting(None, "The hub dataset for --hf-push.")

    @model_validator(mode="after")
    def _check_upload(self) -> Self:
        if self.hf_push != bool(self.hf_repo_id) or (self.private and not self.hf_push):
            raise ValueError("uploading takes both --hf-push and --hf-repo-id")
        return self


@dataclass(kw_only=True)
class Export:
    path: Path
    settings: ExportSettings
    warehouse: Warehouse | None = None
    """That of the events."""
    keeper: Warehouse | None = None
    """Where any rollouts are stored. Without one, they go to a temporary folder."""
    model: "LanguageModel | None" = None
    grader_of: GraderOf | None = None
    observer: Observer = field(default_factory=Observer)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many events gave no record, by reason."""
    written: dict[Path, int] = field(default_factory=dict)
    """The records in each file."""
    url: str | None = None
    """Where it was uploaded."""

    @classmethod
    def from_options(cls, path: Path, **options: Any) -> Self:
        if options.get("save_tokens"):
            options.setdefault("tokens_output_path", path.with_name(f"{path.name}.tokens.jsonl"))
        options = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in options.items()}
        return cls(path=path, settings=ExportSettings.checked(**options))

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.warehouse)
