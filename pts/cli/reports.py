"""`pts report`, `plot`, `show` and `publish`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pts.cli.options import RunArgument, Text, WarehouseOption, option
from pts.cli.terminal import note, say
from pts.errors import PtsError, brief
from pts.text import count_of, printable

TraceOption = Annotated[
    list[str] | None,
    option("A trace's id, or a prefix, in place of the strongest; repeatable.", metavar="ID"),
]
TopOption = Annotated[
    int, typer.Option(help="How many of the strongest traces and events.", min=1, max=1000)
]


class ImageFormat(StrEnum):
    PNG = "png"
    SVG = "svg"
    PDF = "pdf"


def report(
    runs: Annotated[
        list[str] | None, typer.Argument(help="Ids, prefixes or latest. [default: every run]")
    ] = None,
    output: Annotated[Path, typer.Option(help="An .html or .md file.")] = Path("report.html"),
    trace: TraceOption = None,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Write the explorer, one HTML file that works offline, or Markdown with figures.

    \b
    Examples:
      pts report --output report.html
      pts report latest --output notebook/latest.md
    """
    from pts.reports.contents import open_contents
    from pts.reports.html_report import write_explorer
    from pts.reports.markdown_report import write_markdown
    from pts.store.warehouse import Warehouse

    writers = {".html": write_explorer, ".htm": write_explorer, ".md": write_markdown}
    if output.suffix.lower() not in writers:
        raise PtsError(f"--output must name an .html or .md file, not {brief(str(output))}")
    with open_contents(Warehouse.open(warehouse_path), runs or ()) as contents:
        subsets = writers[output.suffix.lower()](contents, output, trace or ())
    for statement in subsets:
        note(statement)
    note(f"Wrote {count_of(len(contents.runs), 'run')}, in {output.stat().st_size / 1e6:.1f} MB:")
    print(printable(str(output.absolute())))


def plot(
    run: RunArgument = "latest",
    output: Annotated[
        Path, typer.Option(help="A folder for every figure, or a .png, .svg or .pdf for one.")
    ] = Path("figures"),
    figure: Annotated[Text, option("Only this kind, such as curve, pivots or heatmap.")] = None,
    form: Annotated[
        ImageFormat | None, option("For a folder. [default: png]", "--format", case_sensitive=False)
    ] = None,
    trace: TraceOption = None,
    top: TopOption = 1,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Save a run's figures, the same as the explorer's, as PNG, SVG or PDF.

    \b
    Examples:
      pts plot latest --output figures --format pdf
      pts plot latest --figure curve --output curve.svg
    """
    from pts.reports import images
    from pts.reports.contents import open_contents
    from pts.store.warehouse import Warehouse

    suffix = output.suffix[1:].lower()
    is_one_file = suffix in tuple(ImageFormat)
    if suffix.isalpha() and not is_one_file and not output.is_dir():
        raise PtsError(f"--output must be a folder or a .png, .svg or .pdf file, not {output}")
    if is_one_file and form not in (None, suffix):
        raise PtsError(f"--format is {form}, but {output} names another; leave --format out")
    with open_contents(Warehouse.open(warehouse_path), [run]) as contents:
        figures = images.choose_figures(contents, figure, top, trace or ())
    stems = images.file_stems(figures)
    paths = [output] if is_one_file else [output / f"{stem}.{form or 'png'}" for stem in stems]
    for found, path in zip(figures, paths, strict=False):
        images.save_figure(found, images.subject_of(found, contents.statuses), path)
        print(printable(str(path)))
    if len(paths) < len(figures):
        say(
            f"That is {stems[0]}, the first of {len(figures)} figures. --figure and --trace choose "
            "another, and a folder as --output takes them all."
        )


def show(
    run: RunArgument = "latest",
    trace: TraceOption = None,
    top: TopOption = 3,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Print where a run's traces were decided, lost answers first, or else its events or tables.

    \b
    Examples:
      pts show
      pts show latest --top 10
    """
    from pts.cli.trace_report import print_run
    from pts.reports.contents import open_contents
    from pts.store.warehouse import Warehouse

    with open_contents(Warehouse.open(warehouse_path), [run]) as contents:
        print_run(contents, top, trace or ())


def publish(
    run: RunArgument = "latest",
    project: Annotated[Text, option("The W&B project. [default: $WANDB_PROJECT or pts]")] = None,
    entity: Annotated[Text, option("The W&B user or team. [default: your own]")] = None,
    offline: Annotated[
        bool, option("Write to ./wandb only, for `wandb sync` to send later.", "--offline")
    ] = False,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Send a finished run's metrics, tables and provenance to Weights & Biases, never weights.

    \b
    Examples:
      pts publish latest --project reasoning
      pts publish latest --offline
    """
    from pts.reports import tracking
    from pts.store.warehouse import Warehouse

    warehouse = Warehouse.open(warehouse_path)
    print(
        printable(tracking.publish(warehouse, run, project=project, entity=entity, offline=offline))
    )
