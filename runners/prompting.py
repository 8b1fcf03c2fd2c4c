"""A run's prompts: in the chat template or raw, and within the model's window."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.prompts import Message
from pts.runners.backend import Model, TokenIds
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.models.text import encode_prompt
from pts.runners.settings import PromptFormat
from pts.schema.ids import digest


@dataclass(frozen=True)
class Prompter:
    model: Model
    use_chat: bool
    system_prompt: str | None
    max_new_tokens: int

    @classmethod
    def of(cls, model: Model, settings: PromptFormat) -> Self:
        has_template, values = bool(getattr(model.tokenizer, "chat_template", None)), vars(settings)
        if settings.prompt_format == "chat" and not has_template:
            raise PtsError(f"{model.model_id} has no chat template; use --prompt-format raw")
        use_chat = has_template and settings.prompt_format != "raw"
        return cls(model, use_chat, values.get("system_prompt"), values["max_new_tokens"])

    @property
    def identity(self) -> dict[str, Any]:
        template = digest(self.model.tokenizer.chat_template) if self.use_chat else None
        return {"prompt_format": "chat" if self.use_chat else "raw", "chat_template": template}

    def encode(self, query: str, history: Sequence[Message] = (), *, today: datetime) -> TokenIds:
        """Encode a question, and check that its longest answer fits the context window."""
        ids = encode_prompt(
            self.model.tokenizer,
            query,
            use_chat=self.use_chat,
            system_prompt=self.system_prompt,
            today=today,
            history=history,
        )
        if not ids:
            raise UnsuitableQuestionError("the tokenizer gives no tokens for the prompt")
        window = self.model.context_window
        if window is not None and len(ids) + self.max_new_tokens > window:
            room = window - len(ids)
            remedy = f"lower --max-new-tokens to {room}" if room > 0 else "shorten the question"
            raise UnsuitableQuestionError(
                f"a prompt of {len(ids)} tokens and {self.max_new_tokens} new ones do not fit "
                f"the model's context window of {window}; {remedy}"
            )
        return ids
