"""What a loop's logits say: first without labels, which is all that stopping may see."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pts.errors import PtsError
from pts.ingest.tasks import Task
from pts.runners.looped.protocol import LoopOutput

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Observation:
    """One loop of a batch. Each list has an item per prompt."""

    logits: list[list[float]]
    log_normaliser: list[float]
    choice: list[int]
    state: Array | None
    columns: dict[str, list[float | None]]
    direct: Array | None
    """[prompts, answers]: the direct head's log-probabilities."""
    lens: Mapping[int, Array]
    """The same for the lens at each layer."""
    lens_tokens: Mapping[int, Sequence[str]]


def observe(output: LoopOutput, shape: tuple[int, int], before: Observation | None) -> Observation:
    logits = _logits(output.logits, shape)
    ranked = np.sort(logits, axis=1)
    normaliser = np.logaddexp.reduce(logits, axis=1)
    log_probs = logits - normaliser[:, None]
    columns = {
        "predicted_margin": ranked[:, -1] - ranked[:, -2],
        "answer_entropy": -(np.exp(log_probs) * log_probs).sum(axis=1),
    }
    state, previous = _array(output.state), _array(output.previous_state)
    previous = before.state if previous is None and before else previous
    with np.errstate(all="ignore"):  # what overflows or has no value is stored as null
        if (stop := _array(output.stop_logit)) is not None:
            columns["stop_probability"] = 1 / (1 + np.exp(-stop.reshape(shape[0])))
        if state is not None:
            norm = columns["state_norm"] = np.linalg.norm(state, axis=1)
            if previous is not None:
                columns["update_norm"] = np.linalg.norm(state - previous, axis=1)
                sizes = norm * np.linalg.norm(previous, axis=1)
                columns["state_cosine"] = (state * previous).sum(axis=1) / sizes
    return Observation(
        logits.tolist(),
        normaliser.tolist(),
        logits.argmax(axis=1).tolist(),  # the earliest answer, in a tie
        state,
        {
            name: [v if ok else None for v, ok in zip(col.tolist(), np.isfinite(col), strict=True)]
            for name, col in columns.items()
        },
        None if output.direct_logits is None else _log_probs(output.direct_logits, shape),
        {layer: _log_probs(own, shape) for layer, own in (output.layer_logits or {}).items()},
        output.layer_tokens or {},
    )


def _logits(given: Any, shape: tuple[int, int]) -> Array:
    logits = _array(given)
    if logits is None or logits.shape != shape:
        raise PtsError(f"the model must give logits of the shape [prompts, answers] = {shape}")
    if not np.isfinite(logits).all():
        raise PtsError("the model's logits are not finite; try fewer --loops, or --dtype fp32")
    return logits


def _log_probs(given: Any, shape: tuple[int, int]) -> Array:
    logits = _logits(given, shape)
    log_probs: Array = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return log_probs


def judged(loop: Observation, row: int, task: Task, loop_index: int) -> dict[str, Any]:
    """Return a readout's measured fields for one prompt of the batch."""
    logits, prediction = loop.logits[row], task.answers[loop.choice[row]]
    final, normaliser = task.answers.index(task.final_target), loop.log_normaliser[row]
    errors = (math.exp(logit - normaliser) - (i == final) for i, logit in enumerate(logits))
    fields = {name: values[row] for name, values in loop.columns.items()} | {
        "prediction": prediction,
        "final_target": task.final_target,
        "final_correct": prediction == task.final_target,
        "final_margin": _margin(logits, final),
        "final_loss": normaliser - logits[final],
        "final_brier": sum(error**2 for error in errors),
    }
    if loop.direct is not None:
        fields["r_prediction"] = task.answers[loop.direct[row].argmax()]
    if loop_index > len(task.step_targets):
        return fields
    target = task.step_targets[loop_index - 1]
    index = task.answers.index(target)
    if loop.direct is not None:
        fields["r_intermediate_loss"] = -float(loop.direct[row, index])
    ahead = [x > logits[index] or (x == logits[index] and i < index) for i, x in enumerate(logits)]
    return fields | {
        "intermediate_target": target,
        "intermediate_correct": prediction == target,
        "intermediate_margin": _margin(logits, index),
        "intermediate_loss": normaliser - logits[index],
        "target_rank": 1 + sum(ahead),
    }


def lens_fields(loop: Observation, row: int, task: Task, index: int) -> Iterator[dict[str, Any]]:
    """Yield what the lens reads at each layer of loop `index`, for one prompt of the batch."""
    step = task.step_targets[index - 1] if index <= len(task.step_targets) else None
    for layer, log_probs in loop.lens.items():
        probs = dict(zip(task.answers, np.exp(log_probs[row]).tolist(), strict=True))
        yield {
            "loop_index": index,
            "layer": layer,
            "prediction": task.answers[log_probs[row].argmax()],
            "top_token": loop.lens_tokens[layer][row] if layer in loop.lens_tokens else None,
            "final_prob": probs[task.final_target],
            "intermediate_prob": None if step is None else probs[step],
        }


def _margin(logits: list[float], index: int) -> float:
    return logits[index] - max(logits[:index] + logits[index + 1 :])


def _array(values: Any) -> Array | None:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double()
    return (
        None
        if values is None
        else np.array(values.numpy() if hasattr(values, "numpy") else values, np.float64)
    )
