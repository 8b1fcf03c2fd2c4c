"""`pts build-vector`, `pts steer` and `pts discover`."""

import json
from pathlib import Path
from typing import Annotated, Any

from pts.cli.flags import with_flags
from pts.cli.formats import Format, print_rows
from pts.cli.inside_report import print_discovery
from pts.cli.options import OUTPUT_PATH, Text, WarehouseOption, option
from pts.cli.progress import ProgressDisplay, shown
from pts.cli.terminal import note
from pts.errors import PtsError
from pts.runners.settings import RunSettings
from pts.runners.steering.settings import BuildSettings, DiscoverSettings, SteerSettings
from pts.store.runs import run_with_effects
from pts.store.warehouse import Warehouse
from pts.text import printable

_Old = Annotated[Text, option("", hidden=True)]


@with_flags(BuildSettings)
def build_vector(
    output_path: Annotated[Path, option("The folder for the vector.", *OUTPUT_PATH)],
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Build a steering vector from two files of texts, or from a run's pivotal tokens.

    \b
    Examples:
      pts build-vector --model org/model --positive a.txt --negative b.txt --layers 14 --output v
      pts build-vector --run latest --layers 14 --output-path v
    """
    settings = BuildSettings.checked(**given)
    _refuse_a_file(output_path)

    from pts.runners.steering import applying

    with ProgressDisplay() as progress:
        applying.build_vector(settings, output_path, Warehouse(warehouse_path), progress)
    print(printable(f"{output_path} holds the vector. Try it with `pts steer`."))


@with_flags(SteerSettings)
def steer(**given: Any) -> None:
    """Print what a model writes with steering vectors added, or write them for llama.cpp.

    \b
    Examples:
      pts steer --model org/model --vector v:2 --prompt "Where is my parcel?" --chat --compare
      pts steer --model org/model --vector v:2 --vector other --gguf both.gguf
    """
    settings = SteerSettings.checked(**given)

    from pts.runners.steering.applying import steered

    for name, result in steered(settings, ProgressDisplay()):
        if settings.compare:
            print(f"--- {name}")
        if isinstance(result, str):
            print(*map(printable, result.split("\n")), sep="\n")
        else:
            print_rows(("token_id", "token", "prob"), result, Format.TABLE)


@with_flags(DiscoverSettings)
def discover(
    output_dir: Annotated[Path, option("The folder for its vectors and its report.")],
    warehouse_path: WarehouseOption = None,
    chat_template_args: _Old = None,
    presence_penalty: _Old = None,
    methods: _Old = None,
    min_samples: _Old = None,
    max_estimates_per_trace: _Old = None,
    memory_fraction: _Old = None,
    held_out_pool: _Old = None,
    reuse_search: Annotated[bool, option("", "--reuse-search", hidden=True)] = False,
    **given: Any,
) -> None:
    """Find a steering vector for an outcome, and test it against random directions and a prompt.

    It searches half of the questions, chooses a layer and a strength on a quarter, and tests on the
    rest. Repeating the command resumes it.

    \b
    Examples:
      pts discover --eval complaints.jsonl --pattern sorry --behavior apology --output-dir d
      pts discover --eval questions.jsonl --run 3f2a --layers 12 18 --output-dir d
    """
    if presence_penalty not in (None, "0", "0.0") or methods not in (None, "pts_matched_pairs"):
        raise PtsError("there is no --presence-penalty, and the one method is pts_matched_pairs")
    if min_samples or max_estimates_per_trace or memory_fraction or held_out_pool:
        note(
            "--min-samples, --max-estimates-per-trace, --memory-fraction and --held-out-pool "
            "do nothing."
        )
    if chat_template_args:
        try:
            given["template_arg"] = dict(json.loads(chat_template_args))
        except (ValueError, TypeError) as error:
            raise PtsError(
                "--chat-template-args is a JSON object; see also --template-arg"
            ) from error
    settings, warehouse = DiscoverSettings.checked(**given), Warehouse(warehouse_path)
    _refuse_a_file(output_dir)

    from pts.runners.jobs.discover import Discover, refuse_too_few
    from pts.runners.jobs.search import Search
    from pts.runners.question_sets import read_dataset
    from pts.runners.steering.output import write_discovery

    if settings.run:
        search = run_with_effects(Warehouse.open(warehouse_path), settings.run)
        run_id, given = search["run_id"], settings.taken_over(search) | given
    else:
        count = min(settings.max_examples, len(read_dataset(settings, whole=True).questions))
        refuse_too_few(count - count // 2)
        run_id = shown(
            Search(
                RunSettings.checked(**settings.of_its_search(count)), warehouse, ProgressDisplay()
            )
        )
    settings = DiscoverSettings.checked(**given | {"run": run_id})
    run_id = shown(Discover(settings, warehouse, ProgressDisplay()))
    print_discovery(warehouse, run_id)
    for path in write_discovery(warehouse, run_id, output_dir, note):
        print(printable(str(path)))


def _refuse_a_file(folder: Path) -> None:
    if folder.is_file():
        raise PtsError(f"{folder} is a file, but this writes a folder; name another")
