"""The settings of the steering commands, under codelion/pts's flags. Nothing here needs torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pts.runners.fields import REQUIRED, Layers, Positive, Settings, setting
from pts.runners.settings import (
    Behaviour,
    Cutting,
    Distribution,
    LayerChoice,
    ModelChoice,
    ModelSource,
    Placement,
    Prompting,
    QuestionSettings,
    Seeded,
    Threshold,
)
from pts.schema.values import Probability

Fractions = Annotated[
    tuple[Annotated[float, Field(gt=0, le=100)], ...],
    BeforeValidator(
        lambda given: given.replace(",", " ").split() if isinstance(given, str) else given
    ),
]


class OnTorch(Settings):
    backend: Literal["torch"] = setting("torch", "Only torch.", in_id="no")


class SteeredLayers(LayerChoice):
    workspace_layers: Layers = setting(
        None, "Blocks to steer, as in 12 16.", "--layers", shown="up to four", in_id="content"
    )
    workspace_layer_fraction: tuple[Probability, Probability] = setting(
        (0.3, 0.75), None, in_id="content"
    )


class BuildSettings(SteeredLayers, OnTorch, ModelChoice):
    positive: str | None = setting(None, "Texts that show the behaviour, one on each line.")
    negative: str | None = setting(None, "Texts that do not.")
    run: str | None = setting(None, "Build it from this run's pivotal tokens instead.")
    behavior: str | None = setting(None, "A name for it.")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        given = (self.positive, self.negative, self.model)
        if (self.positive or self.negative) if self.run else not all(given):
            raise ValueError("give --model, --positive and --negative, or else --run")
        if not self.workspace_layers:
            raise ValueError("name the block to steer with --layers; `pts discover` chooses one")
        return self


class SteerSettings(Seeded, Distribution, OnTorch, Placement, ModelSource):
    vector: tuple[str, ...] = setting(
        REQUIRED, "A vector's folder or file, as PATH[:ALPHA]; repeatable."
    )
    prompt: str | None = setting(None, "The text to go on from.")
    chat: bool = setting(False, "Send it as a user's turn.")
    max_tokens: Positive = setting(128, "To write.")
    temperature: float = setting(0.0, "0 is greedy.", ge=0)
    compare: bool = setting(False, "Print the unsteered one first.")
    next_tokens: Positive | None = setting(None, "Print so many likeliest next tokens instead.")
    gguf: str | None = setting(
        None, "Write these vectors' sum here, as a llama.cpp control vector."
    )

    @model_validator(mode="after")
    def _check_work(self) -> Self:
        if self.prompt is None and not self.gguf:
            raise ValueError("give a --prompt, or --gguf")
        return self


class DiscoverSettings(SteeredLayers, Threshold, Cutting, Behaviour, QuestionSettings):
    dataset: str | None = setting(
        REQUIRED,
        "The questions, with gold answers unless there is a --pattern or --judge.",
        "--eval",
        in_id="content",
    )
    run: str | None = setting(
        None, "Take the findings of this search.", shown="search half of the questions"
    )
    outcome_name: str | None = setting(
        None, "What output calls it.", "--behavior", pattern=r"^[\w -]{1,40}$"
    )
    max_examples: int = setting(
        120, "Use at most so many questions.", "--num-items", in_id="content", ge=1
    )
    max_new_tokens: Positive | None = setting(
        None, "Counted from the prompt's end.", "--max-tokens", shown="what each question needs"
    )
    num_samples: Positive = setting(
        50, "The search's rollouts for each side.", "--samples", in_id="no"
    )
    max_generations: Positive = setting(
        10, "Its traces per question.", "--traces-per-item", in_id="no"
    )
    min_prob: Probability = setting(0.2, "It skips questions with a lower chance.", in_id="no")
    max_prob: Probability = setting(0.8, "And those with a higher.", in_id="no")
    fractions: Fractions = setting(
        (0.05, 0.1, 0.2, 0.4), "Strengths, as shares of the states' norm."
    )
    max_kl: float = setting(0.5, "The most nats that a strength may move ordinary text by.", gt=0)
    min_answered_ratio: Probability = setting(0.9, "The least share of answers that it must keep.")
    selection_samples: Positive = setting(4, "Of each question and setting, to choose one.")
    eval_samples: Positive = setting(16, "Of each question and setting, to test it.")
    random_null: int = setting(19, "Random directions to set it against.", ge=1, le=1000)
    prompt_increase: str | None = setting(
        None, "An instruction for more of it.", shown="a plain one"
    )
    prompt_decrease: str | None = setting(None, "An instruction for less.", shown="a plain one")

    @property
    def instructions(self) -> dict[int, str]:
        """By sign."""
        if self.judge:
            plain = [
                f"Reply so that the answer to this is {word}: {self.judge}"
                for word in ("yes", "no")
            ]
        elif self.pattern:
            what = (
                f"text that matches {self.pattern}"
                if self.outcome_name == "match"
                else self.outcome_name
            )
            plain = [f"Your reply must {verb} {what}." for verb in ("include", "not include")]
        elif self.outcome_name:
            plain = [
                f"Choose the answer that shows {how} {self.outcome_name}."
                for how in ("more", "less")
            ]
        else:
            plain = ["Work carefully, and give the right answer.", "Give a wrong answer."]
        return {1: self.prompt_increase or plain[0], -1: self.prompt_decrease or plain[1]}

    def taken_over(self, search: Mapping[str, Any]) -> dict[str, Any]:
        """Return a search's model, sampler and prompt, and its outcome unless one is named."""
        names = {*Distribution.model_fields, *Prompting.model_fields, *Cutting.model_fields}
        names |= {"max_new_tokens", "revision", "base_model", "prompt_template"}
        if not (self.pattern or self.judge or self.oracle != "auto"):
            names |= {*Behaviour.model_fields, "oracle"} - {"judge_base_url"}
        own = {name: search["settings"].get(name) for name in names}
        own |= {"model": search["model_id"], "dtype": search["dtype"]}
        return {name: value for name, value in own.items() if value is not None}

    def of_its_search(self, questions: int) -> dict[str, Any]:
        """Return the flags of the `pts run` that finds its pivots, on half of so many questions."""
        shared = {*QuestionSettings.model_fields, *Behaviour.model_fields, *Cutting.model_fields}
        shared |= {"prob_threshold", "max_generations", "min_prob", "max_prob"}
        half = {"sample_size": questions // 2, "max_examples": questions // 2, "outcome": "success"}
        return self.model_dump(include=shared, exclude_none=True) | half
