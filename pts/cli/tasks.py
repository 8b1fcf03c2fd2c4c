"""`pts tasks`: pointer tasks, and variants of them."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pts.cli.data import refuse_to_overwrite
from pts.cli.options import Text, Whole, option
from pts.errors import PtsError
from pts.runners.fields import parse_numbers
from pts.schema.ids import digest
from pts.text import count_of, printable

Record = dict[str, Any]
InputOption = Annotated[str, option("A file of pointer tasks.", "--input")]
DryRunOption = Annotated[bool, option("Show a few tasks, and write nothing.", "--dry-run")]
OutputOption = Annotated[Path | None, option("The JSONL file to write.")]

_PREVIEWED = 3


def pointer(
    seed: Annotated[int, option("Decides every task.")],
    output: Annotated[Path | None, option("The folder for the four files.")] = None,
    cyclic: Annotated[
        bool, option("Allow paths that repeat, up to 256 steps.", "--cyclic")
    ] = False,
    depths: Annotated[Text, option("Of train, validation and test, as in 1-6,8.")] = None,
    deep_depths: Annotated[Text, option("Of depth_test, as in 9-16.")] = None,
    train_rows: Annotated[Whole, option("Tasks in train.", min=1, max=10**7)] = None,
    test_rows: Annotated[Whole, option("Tasks in each other file.", min=1, max=10**7)] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Write train, validation, test and depth_test files in LoopFormer's format.

    The default sizes and depths are those of its published data sets.

    \b
    Example:
      pts tasks pointer --seed 17 --output tasks
    """
    from pts.exports.files import count_same_tasks
    from pts.ingest.pointer import Split, generate, published_splits

    splits = []
    for usual in published_splits(cyclic=cyclic):
        wanted = deep_depths if usual.name == "depth_test" else depths
        rows = (train_rows if usual.name == "train" else test_rows) or usual.rows
        split = Split(usual.name, rows, parse_numbers(wanted) if wanted else usual.depths)
        path = output and output / f"{split.name}.jsonl"
        # A bad depth, or a file of another set, stops us before any file is written.
        next(generate(seed, split, cyclic=cyclic))
        if path and path.exists() and not dry_run:
            count_same_tasks(path, generate(seed, split, cyclic=cyclic))
        splits.append((path, split))
    for path, split in splits:
        _write(path, generate(seed, split, cyclic=cyclic), dry_run=dry_run)


def terminal(
    source: InputOption,
    output: OutputOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Point each task's final state at itself, so that its answer stays right after the last step.

    A task whose path that would change is an error.

    \b
    Example:
      pts tasks terminal --input tasks/test.jsonl --output tasks/terminal.jsonl
    """
    from pts.ingest.pointer import terminal_record

    _transform(source, output, lambda record: [terminal_record(record)], dry_run=dry_run)


def steps(
    source: InputOption,
    counts: Annotated[str, option("The step counts, as in 6-10,12.", "--steps")],
    output: OutputOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Write each table and start again, once for each step count.

    \b
    Example:
      pts tasks steps --input tasks/depth_test.jsonl --steps 6-10,16 --output tasks/paired.jsonl
    """
    from pts.ingest.pointer import with_steps

    numbers, seen = parse_numbers(counts), set()

    def variants(record: Record) -> list[Record]:
        made = [with_steps(record, count) for count in numbers]
        question = digest(made[0]["prompt"])  # the input may ask a table at several depths already
        is_new = question not in seen
        seen.add(question)
        return made if is_new else []

    _transform(source, output, variants, dry_run=dry_run)


def _transform(
    source: str, output: Path | None, change: Callable[[Record], list[Record]], *, dry_run: bool
) -> None:
    from pts.ingest.tasks import as_task, read_task_records

    if output is not None:
        refuse_to_overwrite(source, output)
    records = read_task_records(source, lambda record: change(record) if as_task(record) else [])
    _write(output, records, dry_run=dry_run)


def _write(path: Path | None, records: Iterable[Record], *, dry_run: bool) -> None:
    from pts.exports.files import write_tasks

    if dry_run:
        remaining = iter(records)
        shown = list(islice(remaining, _PREVIEWED))
        for record in shown:
            print(printable(str(record["example_id"])), record["prompt"], sep="\n", end=" ")
            print(" → ".join(record["intermediate_states"]))
        print(
            f"A dry run: {count_of(len(shown) + sum(1 for _ in remaining), 'task')} not written.\n"
        )
    elif path is None:
        raise PtsError("give --output, or --dry-run")
    else:
        print(printable(f"{path}: {count_of(write_tasks(path, records), 'task')}"))
