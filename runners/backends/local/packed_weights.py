"""Linear layers with weights laid out once for oneDNN, which speeds up small batches on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pts.runners.models.loading import LanguageModel

# Packing keeps a second copy of the weights, and does nothing for a toy's.
_MOST_PARAMETERS = 2_000_000_000
_FEWEST_IN_A_LAYER = 2**16
_TYPICAL_ROWS = 32


def packed_forwards(model: LanguageModel) -> dict[nn.Module, Callable[..., Any]]:
    """Return a faster forward function for each linear layer that can have one."""
    if not (
        model.device.type == "cpu"
        and model.module.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and model.module.num_parameters() <= _MOST_PARAMETERS
    ):
        return {}
    return {
        layer: partial(
            _linear,
            torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROWS),
            layer.bias,
        )
        for layer in model.module.modules()
        if type(layer) is nn.Linear and layer.weight.numel() >= _FEWEST_IN_A_LAYER
    }


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output
