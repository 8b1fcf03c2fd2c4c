"""`pts.trl_trainer`: TRL's trainers, on the very tokens that were sampled.

By themselves they encode each row's text again, add BOS, EOS or a separator, and drop or cut what
is past 1,024 tokens. No column of a dataset turns all that off. This imports nothing of TRL.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from itertools import chain
from typing import Any

from pts.errors import PtsError, brief

_COMPLETIONS = {
    "DPOTrainer": ("dpo", ("chosen", "rejected")),
    "KTOTrainer": ("kto", ("completion",)),
    "PRMTrainer": ("stepwise", ("completions",)),
}
_UNSCORED = -100

Row = Mapping[str, Any]


def trl_trainer(
    trainer: type,
    model: Any,
    *,
    args: Any,
    processing_class: Any,
    train_dataset: Any,
    eval_dataset: Any = None,
    **options: Any,
) -> Any:
    """Build TRL's `DPOTrainer`, `KTOTrainer` or `PRMTrainer` on an export's own token ids.

    The arguments are that trainer's. This lifts TRL's default `max_length`, and refuses a row that
    one of your own would cut.
    """
    name = next((c.__name__ for c in trainer.__mro__ if c.__name__ in _COMPLETIONS), None)
    if name is None:
        raise PtsError(f"{trainer.__name__} is none of TRL's {', '.join(_COMPLETIONS)}")
    if args.max_length == next(f.default for f in fields(args) if f.name == "max_length"):
        args.max_length = None
    read = partial(_ids_of, name, processing_class, args.max_length)
    datasets = {"train_dataset": train_dataset, "eval_dataset": eval_dataset}
    if name == "PRMTrainer":  # which leaves alone a dataset that has input_ids
        if args.max_completion_length or args.train_on_last_step_only:
            raise PtsError("max_completion_length and train_on_last_step_only would be ignored")
        datasets = {
            key: rows and rows.map(lambda row: _by_token(row, read(row)), **_only_new(rows))
            for key, rows in datasets.items()
        }
    else:
        trainer = _taking_ids(trainer, _COMPLETIONS[name][1], read)
    return trainer(model, args=args, processing_class=processing_class, **datasets, **options)


def _ids_of(name: str, tokenizer: Any, most: int | None, row: Row) -> list[list[int]]:
    """Return the ids of the prompt, and then of each completion or step."""
    form, columns = _COMPLETIONS[name]
    if missing := [key for key in ("prompt_ids", *columns) if key not in row]:
        raise PtsError(f"the rows have no {missing[0]}; {name} takes `pts export --format {form}`")
    if row["prompt_ids"] is None:  # of an imported finding, whose file had only text
        texts = [row[key] for key in ("prompt", *columns)]
        ids = list(tokenizer(texts, add_special_tokens=False)["input_ids"])
    else:
        own = [row[f"{key}_ids"] for key in columns]
        ids = [row["prompt_ids"], *(own[0] if form == "stepwise" else own)]
        texts = ["".join(row[key]) for key in columns]
        wholes = [list(chain(*ids))] if form == "stepwise" else [ids[0] + own for own in ids[1:]]
        for key, text, whole in zip(columns, texts, wholes, strict=True):
            read = tokenizer.decode(whole, clean_up_tokenization_spaces=False)
            # A text may end inside a character.
            if "\ufffd" not in read and read != row["prompt"] + text:
                raise PtsError(
                    f"a row's ids do not spell its prompt and {key}, {brief(text)}. They are of "
                    "another tokenizer, or the text was changed without them"
                )
    length = len(ids[0]) + (sum if form == "stepwise" else max)(map(len, ids[1:]))
    if most is not None and length > most:
        raise PtsError(
            f"max_length {most} would cut a row of {length} tokens; filter such rows out"
        )
    return ids


def _by_token(row: Row, ids: Sequence[list[int]]) -> dict[str, list[int]]:
    """Each step's label goes on its own last token."""
    labels = [_UNSCORED] * len(ids[0])
    for step, label in zip(ids[1:], row["labels"], strict=True):
        labels += [_UNSCORED] * (len(step) - 1) + [int(label)]
    return {"input_ids": [token for part in ids for token in part], "labels": labels}


def _only_new(rows: Any) -> dict[str, Any]:
    """Without declared types, `datasets` would make the new labels booleans like the old."""
    from datasets import Features, List, Value

    features = Features(dict.fromkeys(("input_ids", "labels"), List(Value("int64"))))
    return {"remove_columns": rows.column_names, "features": features}


def _taking_ids(trainer: type, columns: Sequence[str], read: Any) -> type:
    """TRL still prepares the rows, as KTO's shuffling needs, but from ids spelt out as text."""
    if not hasattr(trainer, "_prepare_dataset"):
        raise PtsError(f"this version of TRL's {trainer.__name__} cannot be given token ids")

    def spelt(row: Row) -> dict[str, str]:
        texts = ("".join(f"{token}," for token in ids) for ids in read(row))
        return dict(zip(("prompt", *columns), texts, strict=True))

    def prepare(self: Any, dataset: Any, _tokenizer: Any, *others: Any) -> Any:
        return trainer._prepare_dataset(self, dataset.map(spelt), _spelt_ids, *others)

    return type(trainer.__name__, (trainer,), {"_prepare_dataset": prepare})


def _spelt_ids(text: str) -> dict[str, list[int]]:
    """What follows the last comma is the EOS that TRL has added."""
    return {"input_ids": [int(token) for token in text.split(",")[:-1]]}
