"""What is known of a model without its weights. Only a tokenizer's own class may import torch."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import try_to_load_from_cache

from pts.errors import PtsError, first_line
from pts.runners.checkpoints.layout import TINY_CONFIG, is_weights_file
from pts.runners.checkpoints.record import RecordedBase, read_record
from pts.schema.ids import digest

_OF_OLDER_CODE = re.compile(
    r"^'default'$|'list' object has no attribute 'keys'"
    r"|no attribute '(all_tied_weights_keys|pad_token_id)'"
)


def load_tokenizer(
    name: str, *, base: str | None = None, revision: str | None, trust_remote_code: bool
) -> Any:
    record = read_record(name)
    name, revision = built_from(name, base, revision, record.base if record else None)
    with loading(name):
        return transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=trust_remote_code
        )


def stop_ids_of(declared: int | list[int] | None, tokenizer: Any) -> frozenset[int]:
    ids = [*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id]
    return frozenset(token_id for token_id in ids if token_id is not None)


def context_window_of(config: Mapping[str, Any]) -> int | None:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    # Past this length LongRoPE changes the encoding of every earlier position too, so a
    # prefix would no longer have one distribution of continuations.
    if "longrope" in (rope.get("rope_type"), rope.get("type")):
        name = "original_max_position_embeddings"
        if original := rope.get(name) or config.get(name):
            return int(original)
    sizes = map(config.get, ("max_position_embeddings", "max_seq_len", "n_positions"))
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def rules_of(tokenizer: Any) -> str:
    """Hash all that decides a text's tokens. Padding and truncation change with each call."""
    if not tokenizer.is_fast:
        return digest(tokenizer.get_vocab())
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    return digest({key: rules[key] for key in rules.keys() - {"padding", "truncation"}})


def built_from(
    name: str, base: str | None, revision: str | None, recorded: RecordedBase | None
) -> tuple[str, str | None]:
    """Return the folder or hub model to build from, and its revision."""
    if not is_weights_file(Path(name)):
        if base:
            raise PtsError(f"--base-model is for a weights file, which {name} is not")
        return name, revision
    if not Path(name).is_file():
        raise PtsError(f"there is no weights file {name}")
    if recorded and base in (None, recorded.model):
        if Path(recorded.model).is_absolute() and not Path(recorded.model).exists():
            raise PtsError(f"{name} is for {recorded.model}, which is gone; see --base-model")
        return recorded.model, revision or recorded.revision
    if base is None:
        raise PtsError(
            f"{name} holds only weights; name their model with --base-model, "
            "here or in `pts snapshot`"
        )
    return base, revision


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Keep transformers quiet while it loads `name`, and shorten its failures."""
    path = Path(name)
    if (path / TINY_CONFIG).exists():
        raise PtsError(f"{name} is a looped model, which samples no text; see `pts loop sweep`")
    if (path.exists() or name.startswith((".", "/", "~"))) and not (path / "config.json").exists():
        raise PtsError(f"cannot load the model {name}: it is not a folder with a config.json")
    try:
        with quietly(shows_bars=not (path.exists() or downloaded_commit(name))):
            yield
    except Exception as error:  # each file format and the hub client has its own types
        raise PtsError(f"cannot load the model {name}: {_cause(error)}") from error


@contextmanager
def quietly(*, shows_bars: bool = False) -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    if not shows_bars:
        transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


def downloaded_commit(name: str, revision: str | None = None) -> str | None:
    """Return the commit that `revision` names in the hub cache, whose folders are commits."""
    try:
        path = try_to_load_from_cache(name, "config.json", revision=revision)
    except hub_errors.HFValidationError:
        return None
    return Path(path).parent.name if isinstance(path, str) else None


def _cause(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it runs code of its own; pass --trust-remote-code if you trust its authors"
    if _OF_OLDER_CODE.search(str(error)):
        return (
            f"its own code seems to be for transformers 4 ({error}); "
            "of such models, `pts loop sweep` loads Huginn and Ouro"
        )
    if isinstance(error.__cause__, hub_errors.GatedRepoError):
        return "it is gated; accept its terms on the hub, and log in with `hf auth login`"
    if isinstance(error.__cause__, hub_errors.HfHubHTTPError | hub_errors.LocalEntryNotFoundError):
        return (
            "it is not a local folder, and the hub did not serve it; "
            "check its name and revision, your login and the network"
        )
    return " ".join(str(error).split())[:300] if first_line(error)[-1] == ":" else first_line(error)
