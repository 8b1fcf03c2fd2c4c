"""A run's prompts: in the chat template or raw, and within the model's window."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.prompts import Message
from pts.ingest.questions import Question, Rendered
from pts.ingest.traces.rendered import mark_of_turns
from pts.runners.backend import Model, TokenIds
from pts.runners.given_traces import spells
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.models.text import decode, encode_prompt
from pts.runners.settings import PromptFormat
from pts.schema.ids import digest

_NOT_ARGUMENTS = ("messages", "add_generation_prompt", "chat_template")


@dataclass(frozen=True)
class Prompter:
    model: Model
    use_chat: bool
    system_prompt: str | None
    max_new_tokens: int | None
    arguments: Mapping[str, Any]
    """For the chat template."""

    @classmethod
    def of(cls, model: Model, settings: PromptFormat) -> Self:
        template, values = getattr(model.tokenizer, "chat_template", None), vars(settings)
        if settings.prompt_format == "chat" and not template:
            raise PtsError(f"{model.model_id} has no chat template; use --prompt-format raw")
        use_chat = bool(template) and settings.prompt_format != "raw"
        arguments = getattr(settings, "template_arguments", {})
        for name in arguments:
            if name in _NOT_ARGUMENTS or not (
                use_chat and re.search(rf"\b{name}\b", str(template))
            ):
                raise PtsError(f"the prompts of {model.model_id} take no --template-arg {name}")
        system_prompt, budget = values.get("system_prompt"), values.get("max_new_tokens")
        return cls(model, use_chat, system_prompt, budget, arguments)

    @property
    def identity(self) -> dict[str, Any]:
        template = digest(self.model.tokenizer.chat_template) if self.use_chat else None
        return {
            "prompt_format": "chat" if self.use_chat else "raw",
            "chat_template": template,
            "template_arguments": dict(self.arguments),
        }

    def of_question(self, question: Question, *, today: datetime) -> TokenIds:
        """A prompt that was rendered already is sent as it stands, unless for another family."""
        ids = question.rendered and self.as_it_stands(question.rendered, today)
        if ids is None:
            return self.encode(question.query, question.history, today=today)
        if self.system_prompt or self.arguments:
            raise PtsError(
                "these traces come with their whole prompts, "
                "so --system-prompt and --template-arg would do nothing"
            )
        return self._fitting(ids)

    def as_it_stands(self, rendered: Rendered, today: datetime) -> TokenIds | None:
        """Return its ids, or None if it is in another family's template."""
        (text, ids), tokenizer = rendered, self.model.tokenizer
        if (
            spells(tokenizer, ids, text)
            and decode(tokenizer, ids).removeprefix(tokenizer.bos_token or "") in text
        ):
            return ids
        marked = mark_of_turns(text)
        if (
            marked
            and marked not in str(tokenizer.chat_template)
            and marked not in tokenizer.get_vocab()
        ):
            return None
        ids = tuple(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
        # A log may have dropped the token that opens every prompt.
        usual = self._templated("?", (), today) if marked else tokenizer("?")["input_ids"]
        return (usual[0], *ids) if usual[0] == tokenizer.bos_token_id != ids[0] else ids

    def encode(self, query: str, history: Sequence[Message] = (), *, today: datetime) -> TokenIds:
        return self._fitting(self._templated(query, history, today))

    def _templated(self, query: str, history: Sequence[Message], today: datetime) -> TokenIds:
        return encode_prompt(
            self.model.tokenizer,
            query,
            use_chat=self.use_chat,
            system_prompt=self.system_prompt,
            today=today,
            history=history,
            arguments=self.arguments,
        )

    def _fitting(self, ids: TokenIds) -> TokenIds:
        """Check that the longest answer fits the context window."""
        if not ids:
            raise UnsuitableQuestionError("the tokenizer gives no tokens for the prompt")
        window, budget = self.model.context_window, self.max_new_tokens or 1
        if window is not None and len(ids) + budget > window:
            room = window - len(ids)
            remedy = f"lower --max-new-tokens to {room}" if room > 0 else "shorten the question"
            raise UnsuitableQuestionError(
                f"a prompt of {len(ids)} tokens and {budget} new ones do not fit "
                f"the model's context window of {window}; {remedy}"
            )
        return ids
