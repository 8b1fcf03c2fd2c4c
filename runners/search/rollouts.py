"""The graded rollouts of one question. Each is sampled once, then remembered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pts.errors import PtsError
from pts.runners.grading.types import Verdict
from pts.runners.sampling.types import Prefix, Sampler, TokenIds
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Rollout, Trace

STORED_COLUMNS = (
    "question_index, prefix_id, sample_index, seed, token_ids, token_probs, answer, success, "
    "finish_reason"
)


class RolloutBank:
    """Draws rollouts in batches that depend only on what is asked, in what order.

    A resumed search asks for the same things, finds whole batches in `stored`, and so forms the
    same remaining batches.
    """

    def __init__(
        self,
        sampler: Sampler,
        prompt: TokenIds,
        grade: Callable[[TokenIds], Verdict] | None,
        *,
        run_id: str,
        question_index: int,
        seed: int,
        batch_size: int,
        stored: Iterable[Mapping[str, Any]] = (),
        keep: Callable[[Sequence[Rollout]], None] = lambda rollouts: None,
    ) -> None:
        self.prompt = prompt
        self._sampler, self._grade, self._keep = sampler, grade, keep
        self._run_id, self._question_index = run_id, question_index
        self._seed, self._batch_size = seed, batch_size
        self._known: dict[tuple[str, int], Mapping[str, Any]] = {
            (row["prefix_id"], row["sample_index"]): row
            for row in stored
            if row["question_index"] == question_index
        }

    def draw(self, prefixes: Sequence[Prefix], count: int) -> list[list[Rollout]]:
        """Return the first `count` rollouts of each prefix."""
        token_ids = [self.prompt + prefix.generated_ids for prefix in prefixes]
        names = [digest(ids) for ids in token_ids]
        distinct: dict[str, tuple[Prefix, TokenIds]] = {}
        for name, prefix, ids in zip(names, prefixes, token_ids, strict=True):
            distinct.setdefault(name, (prefix, ids))
        missing = [(n, i) for n in distinct for i in range(count) if (n, i) not in self._known]
        for start in range(0, len(missing), self._batch_size):
            batch = missing[start : start + self._batch_size]
            self._sample(batch, [distinct[name][0] for name, _ in batch])
            self._keep([self._rollout(key, distinct[key[0]][1]) for key in batch])
        return [
            [self._rollout((name, index), distinct[name][1]) for index in range(count)]
            for name in names
        ]

    def _sample(self, keys: Sequence[tuple[str, int]], prefixes: Sequence[Prefix]) -> None:
        seeds = [derive_seed(self._seed, *key) for key in keys]
        completions = self._sampler.sample(self.prompt, list(zip(prefixes, seeds, strict=True)))
        if len(completions) != len(keys):
            raise PtsError(f"the sampler returned {len(completions)} of {len(keys)} completions")
        for key, prefix, seed, completion in zip(keys, prefixes, seeds, completions, strict=True):
            generated = prefix.generated_ids + completion.token_ids
            success, answer = self._grade(generated) if self._grade else (None, None)
            self._known[key] = vars(completion) | {
                "seed": seed,
                "success": success,
                "answer": answer,
            }

    def _rollout(self, key: tuple[str, int], prefix_token_ids: TokenIds) -> Rollout:
        known = self._known[key]
        return Rollout(
            run_id=self._run_id,
            question_index=self._question_index,
            prefix_id=key[0],
            sample_index=key[1],
            seed=known["seed"],
            prompt_length=len(self.prompt),
            prefix_token_ids=prefix_token_ids,
            token_ids=tuple(known["token_ids"]),
            token_probs=tuple(known["token_probs"]),
            answer=known["answer"],
            success=known["success"],
            finish_reason=known["finish_reason"],
        )


def pooled_prefix(trace: Trace, length: int) -> Prefix:
    """Return the shortest prefix that is sure to continue into the trace's first `length` tokens.

    Tokens that the sampler had no choice about change nothing, so both ends share their rollouts.
    """
    while length and trace.token_probs[length - 1] >= 1:
        length -= 1
    return Prefix(trace.generated_ids, length) if length else Prefix()
