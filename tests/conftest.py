import contextlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from pts.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

OUTSIDE_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Expected values are those of float32 on a CPU, so only the CUDA tests see a GPU."""
    if config.getoption("markexpr") != "cuda":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The message of an expected failure, which is at most two lines."""
        assert self.code == 1, self.err
        assert "Traceback" not in self.err
        message = self.err[self.err.index("error: ") :].strip()
        assert len(message.splitlines()) <= 2, message
        return message


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PTS_WAREHOUSE", "PTS_CATEGORY_LEXICON"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as exit_:
            code = exit_.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def sql(cli):
    return lambda query, *flags: cli("sql", query, "--format", "json", *flags).json


@pytest.fixture(scope="session")
def outside_data():
    """Data that is not ours to redistribute, in a folder beside the checkout."""

    def find(name):
        if not (OUTSIDE_DATA / name).exists():
            pytest.skip(f"the outside data set {name} is not beside this checkout")
        return OUTSIDE_DATA / name

    return find


@pytest.fixture(scope="session")
def markov_folder(tmp_path_factory):
    from tests import toys

    return toys.save(toys.markov_model(), tmp_path_factory.mktemp("markov"))


@pytest.fixture
def markov_flags(markov_folder):
    from tests import toys

    lines = [json.dumps({"question": f"Question {n}?", "answer": 8}) for n in range(3)]
    Path("questions.jsonl").write_text("\n".join(lines))
    return ["--model", markov_folder, "--dataset", "questions.jsonl", *toys.UNTRUNCATED]


@pytest.fixture(scope="session")
def every_run(tmp_path_factory, worker_id):
    """Return a function that copies `every_kind.build()` here. It is built once for all workers."""
    from tests import every_kind

    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "every kind"

    def copy():
        with FileLock(f"{folder}.lock"):
            if not (folder / "ids.json").exists():
                folder.mkdir(exist_ok=True)
                with contextlib.chdir(folder):
                    Path("ids.json").write_text(json.dumps(every_kind.build()))
        shutil.copytree(folder, ".", dirs_exist_ok=True)
        return json.loads(Path("ids.json").read_text())

    return copy


@pytest.fixture(scope="session")
def smollm():
    from pts.runners.models.loading import load_model
    from pts.runners.settings import DEFAULT_MODEL

    return load_model(DEFAULT_MODEL, device="cpu")
