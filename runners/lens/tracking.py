"""One pass over each trace of a question, for `pts probe`: its answers' tokens, and what it held.

A lens reads an answer wherever that is being written, which shows nothing. So the tests see only
the positions before a trace first writes its own. Those that compare traces read each as far as
the others, since a longer one would differ for that alone.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pts.runners.backend import TokenIds
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.lens.readout import Lens
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.models.text import decode
from pts.runners.search.sentences import sentence_spans
from pts.runners.searched import Searched
from pts.schema.inside import Track
from pts.schema.records import Trace

MOST_POSITIONS = 128
_TOKENS_KEPT = 256
_AROUND = " ()$*\"'."
_NUMBER = re.compile(r"(?<![\d.,])-?\d+(?:,\d{3})*(?:\.\d+)?")


class Reading(NamedTuple):
    """Of one trace. A level is the mean square root of a token's probability."""

    success: bool | None
    token_ids: Any
    """[layers, tokens]: those with the highest levels."""
    levels: Any
    answer_levels: Any
    """[layers, answers]: those of the question's answers, the gold one first."""
    answer: int | None
    """Which of them is its own."""
    states: Any
    """[layers, rows, width], for the rows of `points`."""
    points: Any
    """[rows, 3]: the share of the trace that is written, the curve's start, and the curve."""


@dataclass
class Tracker:
    model: LanguageModel
    lens: Lens
    chosen: Sequence[str]
    rows_kept: int
    """Of each trace's states."""
    pattern: str | None = None
    """A run's outcome, which is written as an answer is."""

    def read(
        self, searched: Sequence[Searched], gold: str | None, **key: Any
    ) -> Iterator[tuple[Reading, list[Track]]]:
        """`key` has the run and the question's index."""
        spellings = {_name_of(gold): gold}
        for own in searched:
            spellings.setdefault(_name_of(own.trace.answer), own.trace.answer)
        names = [name for number, name in enumerate(spellings) if name or not number]
        tokens = _telling_tokens(
            [self._tokens((spellings[name] or "").strip(_AROUND)) for name in names]
        )
        ends = sorted(_written_at(own.trace, self.pattern) for own in searched)
        for trace, curve in searched:
            name = _name_of(trace.answer)
            answer = names.index(name) if name and tokens[names.index(name)] is not None else None
            roles = [
                ("gold", gold, tokens[0]),
                ("own", trace.answer, None if answer is None else tokens[answer]),
            ]
            roles += [
                ("chosen", text, next(iter(self._tokens(text)), None)) for text in self.chosen
            ]
            tracked = [
                (role, text or "", token) for role, text, token in roles if token is not None
            ]
            yield self._read(trace, curve, tokens, answer, tracked, ends[len(ends) // 4], key)

    def _tokens(self, text: str) -> TokenIds:
        """Return those of a text after a space, less any that is only that space."""
        tokenizer = self.model.tokenizer
        ids = tokenizer(f" {text.strip()}", add_special_tokens=False)["input_ids"]
        return tuple(token for token in ids if decode(tokenizer, [token]).strip())

    @torch.inference_mode()
    def _read(
        self,
        trace: Trace,
        curve: Any,
        answers: Sequence[int | None],
        answer: int | None,
        tracked: Sequence[tuple[str, str, int]],
        horizon: int,
        key: dict[str, Any],
    ) -> tuple[Reading, list[Track]]:
        """A trace that writes its answer before the question's `horizon` is compared with none."""
        start, length, written_at = (
            trace.prompt_length,
            trace.response_length,
            _written_at(trace, self.pattern),
        )
        positions = range(start - 1, start + length, 1 + length // MOST_POSITIONS)
        ids = torch.zeros(0, dtype=torch.long, device=self.model.device)
        own, rivals = (
            ids.new_tensor(part) for part in ([t for *_, t in tracked], [t or 0 for t in answers])
        )
        is_rival = (own[:, None] != rivals) & ids.new_tensor(
            [t is not None for t in answers]
        ).bool()
        sums, count, parts = torch.zeros(()), 0, []
        with explain_out_of_memory():
            for at, states, scores in self.lens.along(trace.token_ids, positions):
                probs = scores[..., own]  # [layers, rows, tracked]
                ranks = [1 + (scores > p[..., None]).sum(dim=-1) for p in probs.unbind(-1)]
                best = (scores[..., None, rivals] * is_rival).amax(dim=-1)
                parts.append(
                    (states.float(), probs, torch.stack(ranks, -1) if ranks else probs, best)
                )
                is_early = (at >= start) & (at + 1 < horizon) & (written_at >= horizon)
                sums, count = (
                    sums + scores[:, is_early].sqrt().sum(dim=1),
                    count + int(is_early.sum()),
                )
        states, *lines = (torch.cat(side, dim=1).cpu() for side in zip(*parts, strict=True))
        levels = sums / max(1, count)
        top = levels.topk(min(_TOKENS_KEPT, levels.shape[-1]))
        rows, points = _points(
            range(start - 1, written_at - 1, positions.step), trace, curve, self.rows_kept
        )
        reading = Reading(
            success=trace.success if count else None,
            token_ids=top.indices.cpu().numpy(),
            levels=top.values.cpu().numpy(),
            answer_levels=(levels[:, rivals] * ids.new_tensor([t is not None for t in answers]))
            .cpu()
            .numpy(),
            answer=answer if count else None,
            states=states[:, rows].numpy(),
            points=points,
        )
        return reading, list(
            self._tracks(trace, tracked, positions, lines, key | {"written_at": written_at})
        )

    def _tracks(
        self,
        trace: Trace,
        tracked: Sequence[tuple[str, str, int]],
        positions: range,
        lines: Sequence[Tensor],
        fields: dict[str, Any],
    ) -> Iterator[Track]:
        for column, (role, text, token_id) in enumerate(tracked):
            for row, layer in enumerate(self.lens.layers):
                probs, ranks, rivals = (tuple(line[row, :, column].tolist()) for line in lines)
                yield Track(
                    **fields,
                    trace_id=trace.trace_id,
                    role=role,
                    text=text,
                    token_id=token_id,
                    label=decode(self.model.tokenizer, [token_id]),
                    layer=layer,
                    positions=tuple(positions),
                    probs=probs,
                    ranks=ranks,
                    rival_probs=rivals,
                )


def _telling_tokens(answers: Sequence[TokenIds]) -> list[int | None]:
    """Return the token at which each answer parts from all others: the 7 of 17, beside 18.

    Two that part at the same token cannot be told apart by it, and get none.
    """

    def telling(ids: TokenIds) -> int | None:
        others = [other for other in answers if other != ids]
        parts = (n for n in range(len(ids)) if all(o[: n + 1] != ids[: n + 1] for o in others))
        return ids[next(parts, -1)] if ids else None

    tokens = list(map(telling, answers))
    return [token if tokens.count(token) == 1 else None for token in tokens]


def _name_of(answer: str | None) -> str | None:
    return canonical_answer(answer and answer.strip(_AROUND))


def _written_at(trace: Trace, pattern: str | None) -> int:
    """Return the index of the token at which a trace first writes its answer, or else its end.

    Too early only loses positions, so an answer that is not found is put in the last sentence.
    """
    response, answer = (
        trace.text_between(0, trace.response_length),
        (trace.answer or "").strip(_AROUND),
    )
    first, text = trace.token_offsets[0] + len(response) - len(response.lstrip()), response.strip()
    found = [*re.finditer(pattern, text)][:1] if pattern else []
    if answer and not pattern:
        found += [m for m in _NUMBER.finditer(text) if canonical_answer(m[0]) == _name_of(answer)][
            :1
        ]
        flags = re.IGNORECASE if answer[1:] else re.NOFLAG  # the option A is not the article
        found += [*re.finditer(rf"(?<![\w.]){re.escape(answer)}(?![\w]|[.,]\d)", text, flags)][:1]
    if found:
        at = bisect_right(trace.token_offsets, first + min(m.start() for m in found)) - 1
    elif answer and text and not trace.is_forced:
        at = sentence_spans(trace)[-1][0]
    else:
        at = trace.response_length
    return trace.prompt_length + at


def _points(positions: range, trace: Trace, curve: Any, most: int) -> tuple[list[int], Any]:
    """The prompt's own state is left out, as the curve there is the baseline."""
    rows = np.unique(np.linspace(1, len(positions) - 1, most).round().astype(int)).tolist()
    rows = rows if curve and len(positions) > 1 else []
    written = [positions[row] + 1 - trace.prompt_length for row in rows]
    points = [(n / trace.response_length, curve.probs[0], curve.probs[n]) for n in written]
    return rows, np.array(points).reshape(-1, 3)
