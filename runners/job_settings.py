"""The settings of the jobs other than a search. Nothing here needs torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pts.runners.fields import Positive, Settings, setting
from pts.runners.settings import (
    Behaviour,
    Checking,
    Device,
    Distribution,
    Execution,
    HubSplit,
    LayerChoice,
    LensChoice,
    LensPath,
    LensSettings,
    ModelChoice,
    ModelSource,
    Prompting,
    QuestionSettings,
    Resampling,
    SamplingSettings,
    Seeded,
    StoredModel,
    Threshold,
    Trust,
)
from pts.schema.values import Probability


def _another(noun: str) -> Any:
    return setting(None, f"Another {noun}.", shown="the run's")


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


class ProbeSettings(Seeded, LensChoice, ModelChoice):
    workspace_layer_fraction: tuple[Probability, Probability] = setting(
        (0.0, 1.0), "The depths that auto spans, with eight layers.", in_id="content"
    )
    readout_method: Literal["logit_lens", "jlens"] = setting("logit_lens", "logit_lens or jlens.")
    track: tuple[str, ...] = setting((), "Also track this word, by its first token; repeatable.")

    @field_validator("track")
    @classmethod
    def _each_once(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(given))


class AttentionSettings(ModelChoice):
    trace: tuple[str, ...] = setting((), "Only this trace, by its id; repeatable.", in_id="content")
    max_traces: Positive = setting(20, "Read at most so many.", in_id="content")


class AuditSettings(Threshold, Distribution, ModelChoice):
    pass


class InterventionSettings(LensPath, Resampling):
    mode: Literal["remove", "add"] = setting("remove", "remove or add.")
    strength: float = setting(
        1.0, "Times the projection to remove, or the state's norm to add.", gt=0, le=1000
    )
    random_directions: int = setting(19, "Random edits to set an effect against.", ge=1, le=1000)


class WhatIfSettings(Prompting, Seeded, StoredModel):
    """What is None stays as it was in a trace's own run."""

    model: str | None = setting(None, None, in_id="content", min_length=1)
    revision: str | None = setting(None, None, in_id="content", min_length=1)
    allow_model_mismatch: bool = setting(False, None, in_id="no")
    base_model: str | None = setting(None, "That of a weights file.", in_id="content", min_length=1)
    oracle: str = setting(
        "auto", "Where the run's own grader is now.", shown="as it was", in_id="no"
    )
    num_samples: Positive = setting(100, "Rollouts from each version.")
    temperature: Annotated[float, Field(ge=0)] | None = _another("temperature")
    top_k: Annotated[int, Field(ge=0)] | None = _another("top-k")
    top_p: Annotated[float, Field(gt=0, le=1)] | None = _another("top-p")
    min_p: Probability | None = _another("min-p")
    max_new_tokens: Positive | None = _another("budget")
    system_prompt: str | None = _another("system message")
    prompt_template: str | None = setting(
        None, "Another question, as in '{question} Be brief.'.", min_length=1
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_a_named_model(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_named = any(values.get(name) for name in ("model", "revision", "served_model"))
        is_named |= values.get("dtype", "auto") != "auto"
        return values | {"allow_model_mismatch": is_named}

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if "{question}" not in (self.prompt_template or "{question}"):
            raise ValueError("--prompt-template needs {question} where the question goes")
        return self

    def changes(self, group: type[Settings]) -> dict[str, Any]:
        """Return those of a group's settings that were given."""
        return self.model_dump(include=set(group.model_fields), exclude_defaults=True)

    @property
    def changes_the_prompt(self) -> bool:
        return bool(self.changes(Prompting) or self.prompt_template)

    @property
    def condition(self) -> str:
        """Say in a few words how it differs from the traces' own run."""
        # Two trainings both have a checkpoint-500, so a folder is named with its parent.
        name = "/".join(
            Path(self.model or "").parts[-2 if Path(self.model or "").exists() else -1 :]
        )
        model = "@".join(filter(None, (name, self.revision)))
        changes = self.changes(SamplingSettings) | self.changes(Prompting)
        changes |= self.model_dump(include={"prompt_template", "dtype"}, exclude_defaults=True)
        changes["template_arg"] = " ".join(self.template_arg) or None
        words = (f"{k.replace('_', ' ')} {v!r}" for k, v in changes.items() if v is not None)
        return ", ".join(filter(None, (self.served_model or model, *words))) or "as in its run"


class Selecting(Settings):
    min_prob_delta: Probability = setting(0.1, "The least |prob_delta|.")
    max_pairs: int | None = setting(None, "The most pairs, tokens, anchors or vectors.", ge=1)


class PairSettings(Selecting, Resampling):
    balance: bool = setting(False, "dpo, kto: as many of each sign.")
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
