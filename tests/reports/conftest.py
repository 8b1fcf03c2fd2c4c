import contextlib
from unittest import mock

import pytest
from filelock import FileLock

from pts.reports import html_report, studies
from tests.every_kind import command
from tests.reports import decided
from tests.reports.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def known(tmp_path_factory, worker_id):
    """A folder with the warehouse of `decided`, and its report. It is built once, to be read."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "decided"
    with FileLock(f"{folder}.lock"):
        if not (folder / "report.html").exists():
            folder.mkdir(exist_ok=True)
            with (
                contextlib.chdir(folder),
                mock.patch.dict("os.environ", PTS_WAREHOUSE="warehouse"),
                mock.patch.object(html_report, "MOST_EVENTS", 3),
                mock.patch.object(studies, "report_of_runs", return_value=decided.STUDY_REPORT),
            ):
                decided.store_all()
                command("report")
    return folder
