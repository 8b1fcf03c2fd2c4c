"""The settings of the model commands, with their defaults and limits. Nothing here needs torch."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pts.errors import PtsError
from pts.runners.sampling.types import SamplingSettings
from pts.schema.records import Purpose
from pts.schema.values import Probability, describe

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STARTER_BUDGET: dict[str, Any] = {
    "system_prompt": "You are a helpful assistant.",
    "max_new_tokens": 64,
    "num_samples": 40,
    "max_generations": 2,
    "max_examples": 4,
}
"""The defaults when no dataset is named, so that a bare `pts run` ends in minutes on a laptop."""

WORKSPACE_FRACTION = (0.38, 0.92)

Positive = Annotated[int, Field(ge=1, le=10**6)]

_PROMPT_AND_SAMPLER = {
    *("granularity", "task_type", "seed", "prompt_format", "system_prompt", "max_generations"),
    *("temperature", "top_k", "top_p", "min_p", "max_new_tokens"),
}
_EFFECTS = {"search", "max_rollouts", "num_samples", "prob_threshold", "min_prob", "max_prob"}
_RESAMPLING = {
    *("dataset", "config", "split", "query_key", "answer_key", "oracle", "num_samples"),
    *("prompt_template", "batch_size", "temperature", "top_k", "top_p", "min_p", "max_new_tokens"),
}
_OF_LOCAL_WEIGHTS = ("base_model", "device", "dtype")
_OF_A_SERVER = ("base_url", "served_model", "request_timeout", "max_retries")
_PLAIN_URL = re.compile(
    r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::(?P<port>\d{1,5}))?(?:/[\w./~%-]*)?"
)
_USED_BY_SCALE = {
    "token": _EFFECTS,
    "sentence": _EFFECTS | {"intervention", "measure_sentences", "skip_embeddings"},
    "latent": {
        *("readout_method", "workspace_layers", "workspace_layer_fraction", "probe_stride"),
        *("readout_top_k", "min_readout_score", "keep_per_position"),
    },
}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise PtsError(describe(error)) from error

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> Self:
        """Build from this class's own keys, which it removes from `values`."""
        return cls.checked(
            **{name: values.pop(name) for name in cls.model_fields if name in values}
        )


class Execution(Settings):
    """Where the work runs, which changes no result."""

    executor: Literal["local", "ray"] = "local"
    workers: int | None = Field(None, ge=1, le=10_000)

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if (self.executor == "ray") != (self.workers is not None):
            raise ValueError("--executor ray and --workers N go together")
        return self


class LinkSettings(Settings):
    window_before: int = Field(8, ge=1, le=1024)
    link_threshold: Probability = 0.5


class LayerChoice(Settings):
    workspace_layers: tuple[Annotated[int, Field(ge=0)], ...] | None = None
    workspace_layer_fraction: tuple[Probability, Probability] = WORKSPACE_FRACTION

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if self.workspace_layer_fraction[0] > self.workspace_layer_fraction[1]:
            raise ValueError("workspace_layer_fraction takes the lower fraction first")
        return self


class LensSettings(LayerChoice, LinkSettings):
    readout_method: Literal["logit_lens", "jlens", "jlens_cosine"] = "logit_lens"
    jlens_path: str | None = Field(None, min_length=1)
    readout_top_k: Positive = 25
    min_readout_score: Probability = 0.01
    keep_per_position: Positive = 3

    @model_validator(mode="after")
    def _check_lens(self) -> Self:
        if self.jlens_path is None and self.readout_method != "logit_lens":
            raise ValueError(f"{self.readout_method} needs jlens_path; `pts fit-jlens` makes one")
        if self.jlens_path is not None and self.readout_method == "logit_lens":
            raise ValueError("jlens_path needs readout_method jlens or jlens_cosine")
        return self


class RunSettings(LensSettings):
    granularity: Literal["token", "sentence", "latent", "all"] = "token"
    task_type: str = "generic"
    seed: int = Field(42, ge=0, lt=2**63)

    model: str = Field(DEFAULT_MODEL, min_length=1)
    base_model: str | None = Field(None, min_length=1)
    revision: str | None = None
    device: str | None = None
    dtype: str = "auto"
    trust_remote_code: bool = False
    batch_size: Positive | None = None

    backend: Literal["local", "openai"] = "local"
    base_url: str | None = None
    served_model: str | None = None
    request_timeout: float = Field(600, gt=0)
    max_retries: int = Field(6, ge=0, le=100)

    dataset: str | None = Field(None, min_length=1)
    config: str | None = None
    split: str = "train"
    query_key: str | None = None
    answer_key: str | None = None
    prompt_template: str | None = Field(None, min_length=1)
    sample_size: int | None = Field(None, ge=1)
    max_examples: int = Field(100, ge=1)
    oracle: str = "auto"
    gold_template: str | None = None
    skip_calibration: bool = False

    prompt_format: Literal["auto", "chat", "raw"] = "auto"
    system_prompt: str | None = None
    temperature: float = Field(0.6, ge=0)
    top_k: int = Field(20, ge=0)
    top_p: float = Field(0.95, gt=0, le=1)
    min_p: Probability = 0.0
    max_new_tokens: Positive = 512
    max_generations: Positive = 10

    search: Literal["adaptive", "bisect"] = "adaptive"
    num_samples: Positive = 50
    max_rollouts: Positive | None = None
    prob_threshold: float = Field(0.2, gt=0, le=1)
    min_prob: Probability = 0.2
    max_prob: Probability = 0.8
    intervention: Literal["remove_sentence", "replace_sentence"] = "remove_sentence"
    measure_sentences: Literal["anchors", "all"] = "anchors"
    skip_embeddings: bool = False

    probe_stride: Positive = 4

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.min_prob > self.max_prob:
            raise ValueError(f"min_prob {self.min_prob} is above max_prob {self.max_prob}")
        if self.gold_template is not None and "{answer}" not in self.gold_template:
            raise ValueError("gold_template needs {answer} where the answer goes")
        if self.skip_embeddings and self.intervention == "replace_sentence":
            raise ValueError("skip_embeddings cannot be met: replace_sentence compares embeddings")
        if self.max_rollouts is not None and self.search == "bisect":
            raise ValueError("max_rollouts caps the adaptive search; bisect has no budget")
        if self.max_rollouts is not None and self.max_rollouts <= 2 * self.num_samples:
            raise ValueError(
                f"max_rollouts {self.max_rollouts} leaves nothing to search with: one estimate "
                f"takes twice num_samples, which is {2 * self.num_samples}"
            )
        return self

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        is_served = self.backend == "openai"
        for name in _OF_LOCAL_WEIGHTS if is_served else _OF_A_SERVER:
            if getattr(self, name) not in (defaults[name], None):
                other = "local" if is_served else "openai"
                raise ValueError(f"--{name.replace('_', '-')} is for --backend {other}")
        if is_served and "latent" in self.scales:
            raise ValueError(
                "the latent scale needs local weights; search tokens or sentences on the server, "
                "and then run `pts enrich` where the weights are"
            )
        url = _PLAIN_URL.fullmatch(self.base_url or "")
        if is_served and (url is None or int(url["port"] or 0) >= 2**16):
            raise ValueError(
                "--backend openai needs a --base-url such as http://localhost:8000/v1, with no "
                "password or query, since it is stored; a key goes in OPENAI_API_KEY"
            )
        return self

    @classmethod
    def of_run(cls, run: dict[str, Any]) -> Self:
        """Return the settings that a stored run's manifest holds."""
        return cls.taken_from({k: v for k, v in run["settings"].items() if v is not None})

    @classmethod
    def for_resampling(cls, values: dict[str, Any], *others: str) -> Self:
        """Build from the keys for sampling again at an event, which it removes from `values`."""
        return cls.checked(**{k: values.pop(k) for k in (*_RESAMPLING, *others) if k in values})

    @property
    def scales(self) -> tuple[str, ...]:
        return tuple(_USED_BY_SCALE) if self.granularity == "all" else (self.granularity,)

    @property
    def effect_scales(self) -> tuple[str, ...]:
        return tuple(scale for scale in self.scales if scale != "latent")

    @property
    def replaces_sentences(self) -> bool:
        return "sentence" in self.scales and self.intervention == "replace_sentence"

    @property
    def rollouts_per_trace(self) -> int:
        return self.max_rollouts or (1500 + 10 * self.num_samples) * len(self.effect_scales)

    @property
    def estimates_from(self) -> Purpose:
        return "estimate" if self.search == "adaptive" else "search"

    @property
    def measures_success(self) -> bool:
        return self.granularity != "latent"

    @property
    def sampling(self) -> SamplingSettings:
        return SamplingSettings(
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            min_p=self.min_p,
            max_new_tokens=self.max_new_tokens,
        )

    def affecting_results(self) -> dict[str, Any]:
        """Return the settings in a run's id. The model and the data enter it by their hashes."""
        used = _PROMPT_AND_SAMPLER.union(*(_USED_BY_SCALE[scale] for scale in self.scales))
        used |= LinkSettings.model_fields.keys() if self.granularity == "all" else set()
        values = self.model_dump(mode="json", include=used)
        if self.measures_success and self.search == "adaptive":
            values["max_rollouts"] = self.rollouts_per_trace
        return values


class BankSettings(Settings):
    grid: Literal["fixed", "stratified", "exhaustive"] = "fixed"
    by: tuple[str, ...] = ()
    rows_per_condition: Positive = 4
    gate: tuple[str, ...] = ()
    diagnostic: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if self.grid == "stratified" and not self.by:
            raise ValueError("a stratified grid needs the columns to stratify --by")
        return self


class ModelChoice(Settings):
    """The model for measuring stored events again. By default, each event's own."""

    model: str | None = Field(None, min_length=1)
    device: str | None = None
    dtype: str = "auto"
    trust_remote_code: bool = False
    allow_model_mismatch: bool = False


class FitSettings(LayerChoice):
    model: str = Field(DEFAULT_MODEL, min_length=1)
    revision: str | None = None
    device: str | None = None
    trust_remote_code: bool = False

    calibration_file: str | None = Field(None, min_length=1)
    calibration_dataset: str | None = Field(None, min_length=1)
    config: str | None = None
    split: str = "train"
    text_key: str | None = None

    num_sequences: Positive = 25
    seq_len: Positive = 128
    basis_chunk: Positive = 16
    max_layers: Positive = 4
    seed: int = Field(42, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.calibration_file and self.calibration_dataset:
            raise ValueError("give calibration_file or calibration_dataset, not both")
        return self


class InterventionSettings(Settings):
    mode: Literal["remove", "add"] = "remove"
    strength: float = Field(1.0, gt=0, le=1000)
    random_directions: int = Field(19, ge=1, le=1000)
    max_events: Positive = 3
    jlens_path: str | None = Field(None, min_length=1)
