"""What is loaded here of a served model: its tokenizer, and a few facts from its configuration."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedTokenizerFast
from transformers.utils.hub import cached_file

from pts.runners.models.sources import (
    context_window_of,
    load_tokenizer,
    loading,
    rules_of,
    stop_ids_of,
)
from pts.runners.places import SERVED
from pts.runners.settings import BackendSettings
from pts.schema.ids import digest


@dataclass(frozen=True, eq=False)
class ServedModel:
    model_id: str
    tokenizer: Any
    stop_ids: frozenset[int]
    context_window: int | None
    vocabulary: int
    rules: str
    """A hash of how it encodes, and where it stops."""
    revision: str = SERVED

    @classmethod
    def load(cls, settings: BackendSettings) -> Self:
        """transformers' `Auto` classes import torch, so they are for what has no tokenizer.json."""
        name, revision = settings.model, settings.revision or "main"

        def find(file: str) -> str | None:
            options: Any = {"_raise_exceptions_for_missing_entries": file == "config.json"}
            return cached_file(name, file, revision=revision, **options)

        with loading(name):
            files = map(find, ("config.json", "generation_config.json"))
            config, generation = (
                dict(json.loads(Path(f).read_bytes() if f else "{}")) for f in files
            )
            is_plain = find("tokenizer.json") and not settings.trust_remote_code
            tokenizer = is_plain and PreTrainedTokenizerFast.from_pretrained(
                name, revision=revision
            )
        if not is_plain:
            trusts = settings.trust_remote_code
            tokenizer = load_tokenizer(name, revision=revision, trust_remote_code=trusts)
        config |= config.get("text_config") or {}
        stops = stop_ids_of((generation or config).get("eos_token_id"), tokenizer)
        size = max(len(tokenizer), config.get("vocab_size") or 0)  # type: ignore[arg-type]
        rules = digest(rules_of(tokenizer), sorted(stops))
        return cls(name, tokenizer, stops, context_window_of(config), size, rules)
