"""A study's plan: all that is decided before any result is seen. Nothing here needs torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, StringConstraints, ValidationError, model_validator

from pts.errors import PtsError, brief
from pts.ingest.rule_worlds import CHECKS
from pts.runners.fields import Positive, Settings
from pts.runners.studies.comparison import DRAWS, SEED
from pts.runners.studies.shortcuts import SHORTCUTS
from pts.schema.values import describe

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("plans").glob("*.yaml"))}
TRAIN, IN_DOMAIN, SHIFT = REQUIRED_PARTS = ("train", "dev_in", "dev_shift")
GENERATED = "generated"

_LARGEST_PLAN = 100_000
_WIDTH = 128
_HEADS = {"sentences": ("question", "mean", "attention"), "pairs": ("linear",)}

Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Depths = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]


class Part(Settings):
    source: str
    """A file, a hub dataset, or `generated`."""
    config: str | None = None
    split: str = "train"
    problog: str | None = None
    depths: Depths | None = None
    worlds: Positive | None = None
    questions_per_world: Positive | None = None

    @model_validator(mode="after")
    def _check_generated(self) -> Self:
        if self.source == GENERATED and not (self.depths and self.worlds):
            raise ValueError("a generated part needs depths and worlds")
        if self.source == GENERATED and (self.problog or self.config):
            raise ValueError("a generated part takes no problog or config")
        return self


class Checks(Settings):
    questions: Positive = 240
    depths: Depths = (0, 1, 2)


class Encoder(Settings):
    model: str
    revision: str | None = None
    inputs: Literal["sentences", "pairs"]
    """Each sentence alone, or the whole context paired with the question."""
    max_tokens: Positive
    batch_size: Positive = 128


class Recipe(Settings):
    epochs: Positive
    batch_size: Positive
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    clip_gradient: float | None = Field(None, gt=0)


class Condition(Settings):
    head: str
    """A built-in one, or `file.py:function`."""
    reads: int = Field(1, ge=1, le=256)
    coverage: bool = False
    width: int = Field(_WIDTH, ge=1, le=4096)
    fine_tuning: Recipe | None = None

    @property
    def is_custom(self) -> bool:
        return ":" in self.head


class Continuation(Settings):
    """What the strongest candidate must do against the strongest control. None is not asked."""

    min_shift_accuracy_gain: float | None = None
    min_shift_four_group_gain: float | None = None
    max_in_accuracy_loss: float | None = None
    max_shift_nll_increase: float | None = None
    min_paired_seed_wins: int | None = None
    min_world_bootstrap_lower_bound: float | None = None
    max_head_mac_ratio: float | None = None


class Plan(Settings):
    name: Name
    parts: dict[Name, Part]
    data_seed: Seed = 59271
    checks: Checks = Checks()
    encoder: Encoder
    conditions: dict[Name, Condition]
    candidates: tuple[str, ...] = Field(min_length=1)
    controls: tuple[str, ...] = Field(min_length=1)
    seeds: tuple[Seed, ...] = Field(min_length=1)
    training: Recipe
    threads: int = Field(1, ge=1, le=1024)
    continuation: Continuation
    comparisons: tuple[tuple[str, str], ...] = ()
    """Pairs of conditions to report beside the verdict."""
    bootstrap_draws: int = Field(DRAWS, ge=100, le=10**6)
    bootstrap_seed: Seed = SEED

    @property
    def fits(self) -> list[tuple[str, int | None]]:
        """Each condition and seed. A shortcut has no seed, and is always fitted."""
        trained = [(name, seed) for name in self.conditions for seed in self.seeds]
        return [*trained, *((name, None) for name in SHORTCUTS)]

    def check_names(self, *names: str) -> None:
        known = [*self.conditions, *SHORTCUTS]
        for name in names:
            if name not in known:
                raise PtsError(f"{brief(name)} is not one of the conditions {', '.join(known)}")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not set(REQUIRED_PARTS) <= self.parts.keys():
            raise ValueError(f"its parts must include {', '.join(REQUIRED_PARTS)}")
        for name in {*CHECKS} & self.parts.keys() | {*SHORTCUTS} & self.conditions.keys():
            raise ValueError(f"the name {name} is taken; choose another")
        self.check_names(*self.candidates, *self.controls, *sum(self.comparisons, ()))
        for name in set(self.candidates) & {*self.controls, *SHORTCUTS}:
            raise ValueError(f"{name} is a control, so it cannot be a candidate")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("its seeds repeat")
        if not self.continuation.model_dump(exclude_none=True):
            raise ValueError("its continuation has no criterion")
        for name, condition in self.conditions.items():
            _check_condition(name, condition, self.encoder.inputs)
        return self


def _check_condition(name: str, condition: Condition, inputs: str) -> None:
    heads = _HEADS[inputs]
    if condition.head not in heads and not (condition.is_custom and inputs == "sentences"):
        raise ValueError(f"the head of {name} must be {' or '.join(heads)}, for inputs of {inputs}")
    if condition.head not in _HEADS["sentences"] and condition.width != _WIDTH:
        raise ValueError(f"{name} has a width, which only the built-in heads on sentences have")
    if condition.fine_tuning and inputs != "pairs":
        raise ValueError(f"{name} has fine_tuning, which needs inputs of pairs")
    if condition.head != "attention" and (condition.reads > 1 or condition.coverage):
        raise ValueError(f"{name} has reads or coverage, which only an attention head has")


def find_plan(name: str) -> Path:
    path = Path(name) if Path(name).is_file() else SHIPPED.get(name)
    if path is None:
        raise PtsError(f"{name} is neither a file nor one of the plans {', '.join(SHIPPED)}")
    return path


def read_plan(path: Path) -> Plan:
    try:
        if path.stat().st_size > _LARGEST_PLAN:
            raise PtsError(f"it has over {_LARGEST_PLAN:,} bytes")
        return Plan.model_validate(yaml.load(path.read_bytes(), _StrictLoader))
    except ValidationError as error:
        raise PtsError(f"the plan {path} is not valid: {describe(error)}") from error
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())[:300]
        raise PtsError(f"cannot read the plan {path}: {cause}") from error


class _StrictLoader(yaml.SafeLoader):  # type: ignore[misc]
    """PyYAML would let a repeated key replace the first in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise PtsError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
