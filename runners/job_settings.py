"""The settings of the jobs other than a search. Nothing here needs torch."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from pts.runners.fields import Positive, Settings, setting
from pts.runners.settings import (
    Behaviour,
    Checking,
    Device,
    Distribution,
    Execution,
    HubSplit,
    LayerChoice,
    LensPath,
    LensSettings,
    ModelChoice,
    ModelSource,
    QuestionSettings,
    Resampling,
    Seeded,
    Threshold,
    Trust,
)
from pts.schema.values import Probability


class BankSettings(Checking, QuestionSettings):
    num_samples: Positive = setting(4, "Samples of each row.")
    grid: Literal["fixed", "stratified", "exhaustive"] = setting(
        "fixed", "fixed, stratified or exhaustive.", in_id="content"
    )
    by: tuple[str, ...] = setting(
        (), "A column whose values are the conditions; repeatable.", in_id="content"
    )
    rows_per_condition: Positive = setting(4, "For a stratified grid.", in_id="content")

    @field_validator("by")
    @classmethod
    def _split_names(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name.strip() for names in given for name in names.split(","))

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if self.grid == "stratified" and not self.by:
            raise ValueError("a stratified grid needs the columns to stratify --by")
        return self


class RegradeSettings(Behaviour, Trust):
    oracle: str | None = setting(
        None,
        "The grader: auto, math, exact, short, choice or module:function.",
        shown="its own",
        in_id="content",
    )
    model: str | None = setting(None, "Where its tokenizer is.", shown="the run's", in_id="no")


class EnrichSettings(LensSettings, ModelChoice):
    pass


class AuditSettings(Threshold, Distribution, ModelChoice):
    pass


class InterventionSettings(LensPath, Resampling):
    mode: Literal["remove", "add"] = setting("remove", "remove or add.")
    strength: float = setting(
        1.0, "Times the projection to remove, or the state's norm to add.", gt=0, le=1000
    )
    random_directions: int = setting(19, "Random edits to set an effect against.", ge=1, le=1000)


class Selecting(Settings):
    min_prob_delta: Probability = setting(0.1, "The least |prob_delta|.")
    max_pairs: int | None = setting(None, "The most pairs, tokens, anchors or vectors.", ge=1)


class PairSettings(Selecting, Resampling):
    balance: bool = setting(False, "dpo: as many of each sign.")
    num_candidates: Positive = setting(10, "dpo: partners to try.")


class FitSettings(Seeded, LayerChoice, HubSplit, Execution, Device, ModelSource):
    calibration_file: str | None = setting(
        None, "A text per line, or a JSONL, JSON, CSV or Parquet file.", min_length=1
    )
    calibration_dataset: str | None = setting(
        None, "A dataset of texts.", shown="codelion/optillmbench", min_length=1
    )
    text_key: str | None = setting(None, "The column of texts.", shown="guessed")
    num_sequences: Positive = setting(25, "Texts to draw.")
    seq_len: Positive = setting(128, "Tokens to keep of each.")
    basis_chunk: Positive = setting(16, "Rows per backward pass.")
    max_layers: Positive = setting(4, "The most blocks that auto takes.")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.calibration_file and self.calibration_dataset:
            raise ValueError("give calibration_file or calibration_dataset, not both")
        return self
