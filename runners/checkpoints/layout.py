"""Which files make up a checkpoint, and whether its writer has finished them."""

import ast
import json
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, TemplateError, nodes
from safetensors import SafetensorError, safe_open

from pts.errors import PtsError, first_line

TINY_CONFIG, LOOPFORMER_CONFIG = "tiny_config.json", "recurrent_config.json"
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")

_CONFIGS = {TINY_CONFIG: "tiny_looped", LOOPFORMER_CONFIG: "loopformer", "config.json": "model"}
_WEIGHTS = {
    "tiny_looped": ("model.safetensors",),
    "loopformer": ("adapter_model.pt",),
    "model": (
        *("model.safetensors", "model.safetensors.index.json"),
        *("pytorch_model.bin", "pytorch_model.bin.index.json"),
    ),
}
_TOKENIZER = re.compile(r"token|vocab|merges|chat_template|\.model$")
_VOCABULARY = re.compile(r"tokenizer\.json|tekken\.json|vocab\.(?:txt|json)|.*\.(?:model|tiktoken)")
# In sft-temp-0.7 and gsm8k-part-1, the words mean something else.
_TEMPORARY = re.compile(
    r"^(?:\.|tmp[-_.]|temp[-_.](?!\d))|~$|[-_.](?:tmp|partial|incomplete)(?:$|[-_.\d])"
    r"|\.(?:temp|part|lock)(?:$|\.)|[-_]temp(?:$|\.[a-z]+$)",
    re.IGNORECASE,
)
_TRAINERS_OWN = re.compile(
    r"(?:optim|scheduler|scaler|rng_state|training_args|trainer_state)\w*\.\w+"
    r"|events\.out\..*|logs?\.txt|.*\.(?:log|out|csv|jsonl)"
)
_UNREADABLE = (OSError, ValueError, SyntaxError, SafetensorError, TemplateError, zipfile.BadZipFile)


class IncompleteError(PtsError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"checkpoint_incomplete: {path} {reason}")
        self.reason = f"it {reason}"


def is_weights_file(path: Path) -> bool:
    return path.suffix.lower() in WEIGHT_SUFFIXES and not path.is_dir()


def role_of(name: str) -> str:
    if Path(name).suffix.lower() in WEIGHT_SUFFIXES or name.endswith(".index.json"):
        return "weights"
    return "tokenizer" if _TOKENIZER.search(name) else "configuration"


def is_trainers_own(name: str) -> bool:
    """Say whether a file is a trainer's state or log, which no model loads."""
    return bool(_TRAINERS_OWN.fullmatch(name))


def published_files(path: Path) -> list[Path]:
    """Return the files to load from: no subfolder, temporary file or state of the trainer."""
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.iterdir())
        if file.is_file() and not _TEMPORARY.search(file.name) and not is_trainers_own(file.name)
    ]


def refuse_temporary(path: Path) -> None:
    for name in (path.absolute().name, path.resolve().name):
        if mark := _TEMPORARY.search(name):
            reason = f"has a temporary name ({mark[0]!r} in {name}), so it is not yet published"
            raise IncompleteError(path, reason)


def whole_kind(path: Path) -> str:
    """Return the kind of a checkpoint that has all its files, each written to its end."""
    if not path.exists():
        raise IncompleteError(path, "does not exist yet")
    if not path.is_dir() and not (path.is_file() and is_weights_file(path)):
        raise PtsError(f"{path} is neither a folder nor a file of {', '.join(WEIGHT_SUFFIXES)}")
    files = {file.name: file for file in published_files(path)}
    kind = next((_CONFIGS[c] for c in _CONFIGS if c in files), "") if path.is_dir() else "weights"
    for file in files.values():
        try:
            _read_to_end(file)
        except _UNREADABLE as error:
            reason = f"cannot be read to the end of {file.name}: {first_line(error)}"
            raise IncompleteError(path, reason) from error
    for lack in _lacking(kind, files):
        raise IncompleteError(path, f"has no {lack}")
    return kind


def _read_to_end(file: Path) -> None:
    """Each of these formats says where it ends, or leaves a block open. torch saves a zip."""
    if role_of(file.name) == "tokenizer" and not file.stat().st_size:
        raise ValueError("it is empty")
    if file.suffix.lower() == ".safetensors":
        safe_open(file, "numpy")
    elif is_weights_file(file):
        with file.open("rb") as opened:
            if opened.read(1) == pickle.PROTO:
                raise ValueError("torch's format from before 1.6 has no end mark; save it again")
        zipfile.ZipFile(file).close()
    elif file.suffix == ".json":
        json.loads(file.read_bytes())
    elif file.suffix == ".py":
        ast.parse(file.read_bytes())
    elif file.suffix == ".jinja":
        _parse_template(file.read_text(encoding="utf-8"))


def _parse_template(text: str) -> None:
    """A template that is cut between two blocks still parses, so it must also read `messages`."""
    # transformers adds the `generation` block, and loop controls.
    usual = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", text)
    tree = Environment(extensions=["jinja2.ext.loopcontrols"]).parse(usual)
    if text.endswith("{") or all(name.name != "messages" for name in tree.find_all(nodes.Name)):
        raise ValueError("the template is cut short")


def _lacking(kind: str, files: dict[str, Path]) -> Iterator[str]:
    if not kind:
        yield "config.json"
    elif kind != "weights":
        weights = next((name for name in _WEIGHTS[kind] if name in files), None)
        if weights is None:
            yield _WEIGHTS[kind][0]
        elif weights.endswith(".json"):
            shards = json.loads(files[weights].read_bytes()).get("weight_map", {}).values()
            yield from sorted(set(shards) - files.keys()) if shards else ["shard in its index"]
        if kind == "model" and not any(map(_VOCABULARY.fullmatch, files)):
            yield "tokenizer.json; if it never will, name its weights file and a --base-model"
