"""The graded rollouts of one question. Each is sampled once, then remembered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pts.errors import PtsError
from pts.runners.grading.types import Verdict
from pts.runners.sampling.types import Completion, Prefix, Sampler, TokenIds
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Purpose, Rollout

Grade = Callable[[TokenIds, str], Verdict]
"""Takes all that was generated after the prompt, and why it ended."""

STORED_COLUMNS = (
    "prefix_id, purpose, sample_index, seed, token_ids, token_probs, text, "
    "answer, success, finish_reason"
)
_BATCHES_IN_A_CALL = 4
"""A sampler refills its batch from the rest of a call. A kill loses the call in flight."""


class _Key(NamedTuple):
    prefix_id: str
    purpose: Purpose
    sample_index: int


class RolloutBank:
    """Draws rollouts in calls that depend only on what is asked, in what order.

    A resumed search asks for the same things, finds whole calls in `stored`, and so forms the
    same remaining ones. Each prefix has one series of rollouts for each purpose.
    """

    def __init__(
        self,
        sampler: Sampler,
        prompt: TokenIds,
        grade: Grade | None,
        *,
        text_after: Callable[[TokenIds, TokenIds], str],
        run_id: str,
        question_index: int,
        seed: int,
        batch_size: int,
        stored: Iterable[Mapping[str, Any]] = (),
        keep: Callable[[Sequence[Rollout]], None] = lambda rollouts: None,
    ) -> None:
        self.prompt = prompt
        self.drawn: list[Rollout] = []
        """Every rollout that has been asked for, in the order of its first asking."""
        self._sampler, self._grade, self._keep = sampler, grade, keep
        self._text_after = text_after
        self._run_id, self._question_index = run_id, question_index
        self._seed, self._batch_size = seed, batch_size
        self._series: dict[tuple[TokenIds, Purpose], list[Rollout]] = {}
        self._known: dict[_Key, Mapping[str, Any]] = {
            _Key(row["prefix_id"], row["purpose"], row["sample_index"]): row for row in stored
        }

    def draw(
        self, prefixes: Sequence[Prefix], count: int, purpose: Purpose = "search"
    ) -> list[list[Rollout]]:
        """Return the first `count` rollouts of each prefix."""
        self._extend([(prefix, count) for prefix in prefixes], purpose)
        return [self._series[prefix.generated_ids, purpose][:count] for prefix in prefixes]

    def draw_more(self, requests: Iterable[tuple[Prefix, int]]) -> list[Rollout]:
        """Return so many rollouts of each prefix that nothing has seen yet."""
        known = len(self.drawn)
        totals = [
            (prefix, count + len(self._series.get((prefix.generated_ids, "search"), ())))
            for prefix, count in requests
        ]
        self._extend(totals, "search")
        return self.drawn[known:]

    def _extend(self, totals: Sequence[tuple[Prefix, int]], purpose: Purpose) -> None:
        wanted: dict[_Key, Prefix] = {}
        for prefix, total in totals:
            series = self._series.setdefault((prefix.generated_ids, purpose), [])
            name = digest(self.prompt + prefix.generated_ids)
            for index in range(len(series), total):
                wanted.setdefault(_Key(name, purpose, index), prefix)
        missing = [key for key in wanted if key not in self._known]
        size = self._batch_size * _BATCHES_IN_A_CALL
        for start in range(0, len(missing), size):
            call = {key: wanted[key] for key in missing[start : start + size]}
            self._sample(call)
            self._keep([self._rollout(key, prefix) for key, prefix in call.items()])
        for key, prefix in wanted.items():
            self.drawn.append(self._rollout(key, prefix))
            self._series[prefix.generated_ids, purpose].append(self.drawn[-1])
            del self._known[key]

    def _sample(self, call: Mapping[_Key, Prefix]) -> None:
        requests = [(prefix, derive_seed(self._seed, *key)) for key, prefix in call.items()]
        verdicts: dict[int, Verdict] = {}

        def grade(finished: Mapping[int, Completion]) -> None:
            for index, completion in finished.items():
                if self._grade and index not in verdicts:
                    generated = requests[index][0].generated_ids + completion.token_ids
                    verdicts[index] = self._grade(generated, completion.finish_reason)

        completions = self._sampler.sample(
            self.prompt, requests, batch_size=self._batch_size, on_step=grade
        )
        if len(completions) != len(call):
            raise PtsError(f"the sampler returned {len(completions)} of {len(call)} completions")
        grade(dict(enumerate(completions)))
        for index, (key, prefix) in enumerate(call.items()):
            context = self.prompt + prefix.generated_ids
            success, answer = verdicts.get(index, (None, None))
            self._known[key] = vars(completions[index]) | {
                "seed": requests[index][1],
                "text": self._text_after(context, completions[index].token_ids),
                "success": success,
                "answer": answer,
            }

    def _rollout(self, key: _Key, prefix: Prefix) -> Rollout:
        known = self._known[key]
        return Rollout(
            run_id=self._run_id,
            question_index=self._question_index,
            **key._asdict(),
            seed=known["seed"],
            prompt_length=len(self.prompt),
            prefix_token_ids=self.prompt + prefix.generated_ids,
            token_ids=tuple(known["token_ids"]),
            token_probs=tuple(known["token_probs"]),
            text=known["text"],
            answer=known["answer"],
            success=known["success"],
            finish_reason=known["finish_reason"],
        )
