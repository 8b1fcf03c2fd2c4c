"""The groups of settings that jobs share, and those of a search. Nothing here needs torch."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from pts.errors import PtsError
from pts.runners.fields import Layers, Positive, Settings, flag_of, setting
from pts.schema.values import Probability

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STARTER_BUDGET: dict[str, Any] = {
    "system_prompt": "You are a helpful assistant.",
    "num_samples": 40,
    "max_generations": 2,
    "max_examples": 4,
}
"""The defaults when no dataset is named, so that a bare `pts run` ends in minutes on a laptop."""

WORKSPACE_FRACTION = (0.38, 0.92)

WhenCut = Literal["force", "wrong", "as_it_stands"]
Cut = Literal["top_k", "top_p", "min_p"]
USUAL_ORDER: tuple[Cut, ...] = ("top_k", "top_p", "min_p")
"""That of transformers."""

_PLAIN_URL = re.compile(
    r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::(?P<port>\d{1,5}))?(?:/[\w./~%-]*)?"
)


def _is_plain_url(text: str | None) -> bool:
    url = _PLAIN_URL.fullmatch(text or "")
    return url is not None and int(url["port"] or 0) < 2**16


# The model


class ModelSource(Settings):
    model: str = setting(DEFAULT_MODEL, "A hub model or a folder.", in_id="content", min_length=1)
    revision: str | None = setting(None, "The hub model's branch, tag or commit.", in_id="content")


class Trust(Settings):
    trust_remote_code: bool = setting(False, "Let the model run its own Python code.", in_id="no")


class Device(Trust):
    device: str | None = setting(
        None, "cpu, cuda, cuda:N or mps.", shown="the first of cuda, mps, cpu", in_id="content"
    )


class Placement(Device):
    dtype: str = setting(
        "auto", "fp32, bf16 or fp16.", shown="auto, half precision on CUDA only", in_id="content"
    )


class FullPrecision(Device):
    dtype: str = setting("fp32", "fp32, bf16 or fp16.", in_id="content")


class ModelChoice(Placement):
    """The model for measuring stored events again."""

    model: str | None = setting(
        None, "A hub model or a folder.", shown="the events'", in_id="content", min_length=1
    )
    allow_model_mismatch: bool = setting(
        False, "Use --model although the events name another.", in_id="no"
    )


# Where it samples


class Execution(Settings):
    executor: Literal["local", "ray"] = setting(
        "local", "local, or ray: at RAY_ADDRESS or here.", in_id="no"
    )
    workers: int | None = setting(
        None, "Ray actors, which each load the model once.", in_id="no", ge=1, le=10_000
    )

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if (self.executor == "ray") != (self.workers is not None):
            raise ValueError("--executor ray and --workers N go together")
        return self


class ServerSettings(Settings):
    key_variable: ClassVar[str] = "OPENAI_API_KEY"

    base_url: str | None = setting(None, "The server, as in http://localhost:8000/v1.", in_id="no")
    served_model: str | None = setting(
        None, "Its name for the model.", shown="its only one", in_id="content"
    )
    request_timeout: float = setting(600, "Seconds of silence to wait.", in_id="no", gt=0)
    max_retries: int = setting(6, "Of a failed or short reply.", in_id="no", ge=0, le=100)


class BackendChoice(ServerSettings, Execution):
    """Batches change no distribution. They do change rounding, so a run keeps its first ones."""

    backend: str = setting("local", "local, or openai for a server.", in_id="content")
    batch_size: Positive | None = setting(
        None, "Rollouts at once.", shown="from free memory, or the server", in_id="no"
    )
    questions_at_once: Positive | None = setting(
        None, "How many share them.", shown="enough to fill a batch", in_id="no"
    )

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        is_served, fields = self.backend == "openai", type(self).model_fields
        for name in ("base_model", "device", "dtype") if is_served else ServerSettings.model_fields:
            if name in fields and getattr(self, name) not in (fields[name].default, None):
                raise ValueError(
                    f"{flag_of(name)} is for --backend {'local' if is_served else 'openai'}"
                )
        if is_served and not _is_plain_url(self.base_url):
            raise ValueError(
                "--backend openai needs a --base-url such as http://localhost:8000/v1, with no "
                "password or query, since it is stored; a key goes in OPENAI_API_KEY"
            )
        return self


class BackendSettings(BackendChoice, Placement, ModelSource):
    base_model: str | None = setting(
        None, "The model that a standalone weights file is for.", in_id="content", min_length=1
    )


# The data


class HubSplit(Settings):
    config: str | None = setting(None, "A hub dataset's configuration.", in_id="content")
    split: str = setting("train", "A hub dataset's split.", in_id="content")


class DataSettings(HubSplit):
    dataset: str | None = setting(
        None,
        "Questions and gold answers: a hub dataset, or a JSONL, JSON, CSV or Parquet file.",
        in_id="content",
        min_length=1,
    )
    query_key: str | None = setting(
        None, "The questions' column.", shown="guessed", in_id="content"
    )
    answer_key: str | None = setting(None, "The answers' column.", shown="guessed", in_id="content")
    prompt_template: str | None = setting(
        None,
        "The question from its columns, as in '{passage}\\n{question}'.",
        shown="joined",
        in_id="content",
        min_length=1,
    )
    oracle: str = setting(
        "auto", "The grader: math, exact, short, choice or module:function.", in_id="content"
    )


class TraceSource(Settings):
    traces: str | None = setting(
        None,
        "Traces that you have: a file, a log or a dataset, or another run's id.",
        in_id="content",
        min_length=1,
    )
    response_key: str | None = setting(
        None, "The traces' column.", shown="guessed", in_id="content"
    )
    only: Literal["wrong", "right"] | None = setting(
        None, "Take only the wrong traces, or the right ones.", in_id="content"
    )
    where: str | None = setting(
        None, "Take only those whose fields fit, as in 'label >= 0'.", in_id="content", min_length=1
    )

    @model_validator(mode="after")
    def _check_choosing(self) -> Self:
        for name in ("response_key", "only", "where"):
            if getattr(self, name) and not self.traces:
                raise ValueError(f"{flag_of(name)} is for --traces")
        return self


class JudgeAddress(Settings):
    judge_base_url: str | None = setting(None, "The judge's server.", in_id="no")

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.judge_base_url and not _is_plain_url(self.judge_base_url):
            raise ValueError("--judge-base-url is as in http://localhost:8001/v1, with no password")
        return self


class Behaviour(JudgeAddress):
    """An outcome that needs no gold answer."""

    pattern: str | None = setting(
        None, "The outcome is that this regular expression is found.", in_id="content", min_length=1
    )
    judge: str | None = setting(
        None, "The outcome is a model's yes to this question.", in_id="content", min_length=1
    )
    read: Literal["all", "reply", "thought"] = setting(
        "all", "What a pattern or judge reads: all, reply or thought.", in_id="content"
    )
    outcome_name: str | None = setting(
        None, "What output calls it, as in apology.", pattern=r"^[\w -]{1,40}$"
    )
    judge_model: str | None = setting(
        None, "The judge.", shown="--model", in_id="content", min_length=1
    )
    judge_backend: str | None = setting(
        None, "Its backend.", shown="openai, given its server", in_id="content"
    )
    judge_served_model: str | None = setting(None, "Its server's name for it.", in_id="content")

    @model_validator(mode="before")
    @classmethod
    def _name_the_outcome(cls, values: dict[str, Any]) -> dict[str, Any]:
        usual = "match" if values.get("pattern") else "yes" if values.get("judge") else None
        return values | {"outcome_name": values.get("outcome_name") or usual} if usual else values

    @model_validator(mode="after")
    def _check_outcome(self) -> Self:
        has_oracle = getattr(self, "oracle", None) not in (None, "auto")
        if bool(self.pattern) + bool(self.judge) + has_oracle > 1:
            raise ValueError("a run has one outcome: give one of --oracle, --pattern and --judge")
        if self.read != "all" and not (self.pattern or self.judge):
            raise ValueError("--read is for --pattern or --judge")
        for name in ("judge_model", "judge_backend", "judge_served_model"):
            if getattr(self, name) and not self.judge:
                raise ValueError(f"{flag_of(name)} is for --judge")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"--pattern is no regular expression: {error}") from error
        return self

    @staticmethod
    def of_run(settings: dict[str, Any], judge_base_url: str | None) -> "Behaviour":
        """Where text is sent is never taken from a manifest."""
        if settings.get("judge_base_url") and not judge_base_url:
            raise PtsError("this run's judge was on a server; say where with --judge-base-url")
        return Behaviour.taken_from(settings | {"judge_base_url": judge_base_url})

    @property
    def has_a_judge_apart(self) -> bool:
        return bool(self.judge and (self.judge_model or self.judge_backend or self.judge_base_url))


class GoldTemplate(Settings):
    gold_template: str | None = setting(
        None,
        "How a right response reads, as in 'Result: {answer}'.",
        shown="usual forms",
        in_id="no",
    )

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if self.gold_template is not None and "{answer}" not in self.gold_template:
            raise ValueError("gold_template needs {answer} where the answer goes")
        return self


class Checking(Settings):
    gate: tuple[str, ...] = setting(
        (), "A hard gate of your own, as module:function; repeatable.", in_id="content"
    )
    diagnostic: tuple[str, ...] = setting(
        (), "A number to report, as module:function; repeatable.", in_id="content"
    )


# The sampler


class Seeded(Settings):
    seed: int = setting(42, "Decides every random draw.", ge=0, lt=2**63)


class PromptFormat(Settings):
    prompt_format: Literal["auto", "chat", "raw"] = setting(
        "auto", "chat or raw.", shown="chat, given a template", in_id="content"
    )


class Prompting(PromptFormat):
    system_prompt: str | None = setting(None, "A system message.", shown="the template's")
    template_arg: tuple[str, ...] = setting(
        (), "For the chat template, as in enable_thinking=false; repeatable.", in_id="content"
    )

    @field_validator("template_arg", mode="before")
    @classmethod
    def _spell_arguments(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return [f"{name}={json.dumps(value)}" for name, value in given.items()]
        for argument in (listed := [given] if isinstance(given, str) else given):
            if not re.match(r"\w+=", str(argument)):
                raise ValueError(f"{argument} is not as in enable_thinking=false")
        return listed

    @property
    def template_arguments(self) -> dict[str, Any]:
        """A value is JSON, with truth values in any letter case, or else text."""
        arguments: dict[str, Any] = {}
        for name, _, text in (argument.partition("=") for argument in self.template_arg):
            arguments[name] = text
            with suppress(ValueError):
                arguments[name] = json.loads(
                    text.lower() if text.lower() in ("true", "false") else text
                )
        return arguments


class Distribution(Settings):
    temperature: float = setting(0.6, "0 is greedy.", ge=0)
    top_k: int = setting(20, "0 keeps every token.", ge=0)
    top_p: float = setting(0.95, "Nucleus mass.", gt=0, le=1)
    min_p: Probability = setting(0.0, "Least share of the top probability.")


class SamplingSettings(Distribution):
    max_new_tokens: Positive | None = setting(
        None, "Counted from the prompt's end.", shown="what each question needs"
    )
    truncation_order: tuple[Cut, ...] | None = setting(None, None, in_id="content")
    """After temperature. A new run takes its backend's, and records it."""

    @property
    def sampling(self) -> "SamplingSettings":
        return SamplingSettings.taken_from(self)


class Cutting(Settings):
    when_cut: WhenCut = setting(
        "force", "At that limit: force an answer, count it as wrong, or grade it as_it_stands."
    )


class Samples(Seeded, SamplingSettings):
    num_samples: Positive = setting(50, "Rollouts for each side of an estimate.")


class QuestionSettings(Samples, Prompting, GoldTemplate, DataSettings, BackendSettings):
    """Of a job that answers a dataset's questions."""

    sample_size: int | None = setting(
        None, "Draw this many questions at random.", in_id="content", ge=1
    )
    max_examples: int = setting(
        100, "Use at most this many questions, or given traces.", in_id="content", ge=1
    )
    skip_calibration: bool = setting(
        False, "Go on without checking the grader on gold answers.", in_id="no"
    )


class StoredModel(JudgeAddress, BackendChoice, ModelChoice):
    """Where the model and the judge of stored events are to be sampled."""


class Resampling(Cutting, Samples, DataSettings, StoredModel):
    """Of a job that samples again at stored events. Those of a run keep its sampler and grader."""


# The lens


class LinkSettings(Settings):
    window_before: int = setting(8, "Tokens before an event to read and link.", ge=1, le=1024)
    link_threshold: Probability = setting(0.5, "The least strength of a link.")


class LayerChoice(Settings):
    workspace_layers: Layers = setting(
        None, "Blocks to read, as in 12 16.", shown="auto", in_id="content"
    )
    workspace_layer_fraction: tuple[Probability, Probability] = setting(
        WORKSPACE_FRACTION, "The depths that auto spans.", in_id="content"
    )

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if self.workspace_layer_fraction[0] > self.workspace_layer_fraction[1]:
            raise ValueError("workspace_layer_fraction takes the lower fraction first")
        return self


class LensPath(Settings):
    jlens_path: str | None = setting(
        None, "A lens folder, a .pt file or an hf:// path.", in_id="content", min_length=1
    )


class LensChoice(LensPath, LayerChoice):
    readout_method: Literal["logit_lens", "jlens", "jlens_cosine"] = setting(
        "logit_lens", "logit_lens, jlens or jlens_cosine."
    )

    @model_validator(mode="after")
    def _check_lens(self) -> Self:
        if self.jlens_path is None and self.readout_method != "logit_lens":
            raise ValueError(f"{self.readout_method} needs jlens_path; `pts fit-jlens` makes one")
        if self.jlens_path is not None and self.readout_method == "logit_lens":
            raise ValueError("jlens_path needs readout_method jlens or jlens_cosine")
        return self


class LensSettings(LensChoice, LinkSettings):
    readout_top_k: Positive = setting(25, "Lens tokens to consider.")
    min_readout_score: Probability = setting(0.01, "The least readout to keep.", "--min-score")
    keep_per_position: Positive = setting(3, "Lens tokens to keep.")
    keep: Literal["surprising", "strongest"] = setting(
        "surprising", "Which of them: surprising, or strongest."
    )


# The search


class Threshold(Settings):
    prob_threshold: float = setting(
        0.2, "A finding's least |prob_delta| or |answer_delta|.", gt=0, le=1
    )


class EffectSettings(Threshold, Cutting):
    outcome: Literal["success", "answer"] | None = setting(
        None,
        "Follow the chance of success, or of each final answer.",
        shown="answer, if nothing has a gold one",
    )
    search: Literal["adaptive", "bisect"] = setting("adaptive", "adaptive or bisect.")
    max_rollouts: Positive | None = setting(
        None,
        "A trace's budget.",
        shown="1500 + 10 x --num-samples, for each scale",
        in_id="content",
    )
    min_prob: Probability = setting(
        0.2, "Skip questions solved less often.", shown="0.2, for sampled traces"
    )
    max_prob: Probability = setting(
        0.8,
        "Skip questions solved, or answered alike, more often.",
        shown="0.8, for sampled traces",
    )
    forced_curve: bool = setting(False, "Also have it answer after each sentence.")


class SentenceSettings(Settings):
    intervention: Literal["remove_sentence", "replace_sentence"] = setting(
        "remove_sentence", "remove_sentence or replace_sentence."
    )
    measure_sentences: Literal["anchors", "all"] = setting(
        "anchors", "Which get importance measures: anchors or all."
    )
    skip_embeddings: bool = setting(False, "Leave out the sentence measures that compare meanings.")


class Spending(Settings):
    dry_run: bool = setting(False, "Estimate the cost from a pilot, which is kept.", in_id="no")
    max_tokens: int | None = setting(
        None, "Stop at so many sampled tokens. A higher one goes on.", in_id="no", ge=1
    )


class RunSettings(
    Spending,
    LensSettings,
    SentenceSettings,
    EffectSettings,
    Behaviour,
    TraceSource,
    QuestionSettings,
):
    granularity: Literal["token", "sentence", "latent", "all"] = setting(
        "token", "token, sentence, latent or all."
    )
    max_generations: Positive = setting(10, "Traces per question.")
    greedy_trace: bool = setting(False, "Search each question's greedy answer.")
    probe_stride: Positive = setting(4, "Read every Nth generated token.")
    task_type: str = setting("generic", "A label to store on events.")

    @model_validator(mode="before")
    @classmethod
    def _skip_no_chosen_trace(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_chosen = values.get("traces") or values.get("greedy_trace")
        return {"min_prob": 0, "max_prob": 1} | values if is_chosen else values

    @model_validator(mode="after")
    def _check_traces(self) -> Self:
        if self.traces and self.greedy_trace:
            raise ValueError("give --traces or --greedy-trace, not both")
        if self.only and self.outcome_name:
            raise ValueError("--only chooses by a right answer; for another outcome, see --where")
        if self.forced_curve and (self.pattern or self.judge) and self.read != "reply":
            raise ValueError("--forced-curve forces a reply, so it needs --read reply")
        if self.forced_curve and not self.measures_success:
            raise ValueError("--forced-curve needs the token or the sentence scale")
        if self.judge_base_url and not self.judge:
            raise ValueError("--judge-base-url is for --judge")
        return self

    @model_validator(mode="after")
    def _check_following(self) -> Self:
        for is_given, flag in (
            (self.pattern or self.judge, "--pattern or --judge"),
            (self.outcome_name, "--outcome-name"),
            (self.search == "bisect", "--search bisect"),
            (self.replaces_sentences, "--intervention replace_sentence"),
        ):
            if is_given and self.follows_answers:
                raise ValueError(
                    f"{flag} cannot go with --outcome answer, the default with no gold answers"
                )
        return self

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.min_prob > self.max_prob:
            raise ValueError(f"min_prob {self.min_prob} is above max_prob {self.max_prob}")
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

    def unused(self) -> set[str]:
        groups = (
            (self.measures_success, {*EffectSettings.model_fields, "num_samples"}),
            ("sentence" in self.scales, SentenceSettings.model_fields),
            ("latent" in self.scales, {*LensSettings.model_fields, "probe_stride"}),
            (not self.traces and not self.greedy_trace, {"max_generations"}),
            (self.granularity == "all", LinkSettings.model_fields),
        )
        return {name for is_used, names in groups if not is_used for name in names}

    @property
    def scales(self) -> tuple[str, ...]:
        return ("token", "sentence", "latent") if self.granularity == "all" else (self.granularity,)

    @property
    def effect_scales(self) -> tuple[str, ...]:
        return tuple(scale for scale in self.scales if scale != "latent")

    @property
    def follows_answers(self) -> bool:
        return self.outcome == "answer" and self.measures_success

    @property
    def replaces_sentences(self) -> bool:
        return "sentence" in self.scales and self.intervention == "replace_sentence"

    @property
    def rollouts_per_trace(self) -> int:
        return self.max_rollouts or (1500 + 10 * self.num_samples) * len(self.effect_scales)

    @property
    def estimates_from(self) -> str:
        return "estimate" if self.search == "adaptive" else "search"

    @property
    def measures_success(self) -> bool:
        return self.granularity != "latent"


def with_starter_budget(
    given: dict[str, Any], note: Callable[[str], None], only: Sequence[str] = ()
) -> dict[str, Any]:
    """Say which model and questions stand in for unnamed ones, and add the questions' budget."""
    if "model" not in given:
        note(f"No --model given: using {DEFAULT_MODEL}.")
    if given.keys() & {"dataset", "traces"}:
        return given
    budget = {name: STARTER_BUDGET[name] for name in only or STARTER_BUDGET if name not in given}
    flags = "".join(f" {flag_of(name)} {value!r}" for name, value in budget.items())
    note(f"No --dataset given: using the bundled starter questions{flags and ', with' + flags}.")
    return budget | given
