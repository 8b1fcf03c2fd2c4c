"""A split model with LoopFormer's additions: isolation, a bridge, and its heads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor, nn

from pts.errors import PtsError
from pts.runners.looped.heads import (
    SUFFIX_TOKENS,
    AffineSuffix,
    Controller,
    Cue,
    GruController,
    SharedNumber,
    StopMlp,
)
from pts.runners.looped.language_models import SplitModel
from pts.runners.looped.protocol import LoopOutput

_STEPS_LINE = re.compile(r"^Steps: (\d+)\n", re.MULTILINE)


class Executor(SplitModel):
    is_isolated = False
    """Whether only the controller sees the step count."""
    controller: Controller | None = None
    controller_depths: list[int] | None = None
    """Those that it was trained on, if that was done apart."""
    state_head: nn.Module | None = None
    symbols: Sequence[str] = ()
    """What the outputs of `state_head` stand for."""

    def inputs(self, prompt: str) -> tuple[Sequence[int], ...]:
        """Return what the blocks read, the whole prompt, and the digits of its step count."""
        whole, line = self.encode(prompt), _STEPS_LINE.search(prompt)
        if line is None:
            return whole, whole, ()
        digits = [token for digit in line[1] for token in self.as_written(digit)]
        if isinstance(self.controller, SharedNumber):
            places = range(len(whole))
            is_within = any(list(whole[n : n + len(digits)]) == digits for n in places)
            if len(digits) != len(line[1]) or not is_within:
                raise PtsError("a shared_number controller needs a token for each digit of Steps")
        bare = prompt[: line.start()] + prompt[line.end() :]
        return self.encode(bare) if self.is_isolated else whole, whole, digits

    def cue(self, whole: Tensor, digits: Tensor) -> Cue:
        embed = self.model.module.get_input_embeddings()
        is_read = isinstance(self.controller, GruController)
        prelude = self.prelude_state(whole).float() if is_read else None
        return Cue(prelude, embed(whole[:, -SUFFIX_TOKENS:]).float(), embed(digits).float())

    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
        whole, digits = others
        if isinstance(self.controller, AffineSuffix) and whole.shape[1] < SUFFIX_TOKENS:
            raise PtsError(f"an affine_suffix controller needs prompts of {SUFFIX_TOKENS} tokens")
        if self.controller:
            memory = self.controller.begin(self.cue(whole, digits))
        for output in super().token_loops(ids):
            state, stop_logit = output.state.float(), None
            if self.controller:
                memory, stop_logit = self.controller(memory, state)
            direct_logits = self.state_head(state) if self.state_head else None
            yield replace(output, stop_logit=stop_logit, direct_logits=direct_logits)

    def loops(self, prompts: Sequence[str], answers: Sequence[str]) -> Iterator[LoopOutput]:
        """A head that was made for pointer tasks says nothing of others."""
        has_symbols = self.state_head is not None and set(answers) == set(self.symbols)
        columns = [self.symbols.index(answer) for answer in answers] if has_symbols else None
        reads_count = not isinstance(self.controller, StopMlp)
        lacks_count = reads_count and not all(map(_STEPS_LINE.search, prompts))
        for output in super().loops(prompts, answers):
            has_stop = output.stop_logit is not None and not lacks_count
            yield replace(
                output,
                stop_logit=output.stop_logit[:, 0] if has_stop else None,
                direct_logits=output.direct_logits[:, columns] if columns else None,
            )
