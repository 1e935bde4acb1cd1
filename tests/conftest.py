import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    """The directory of public datasets, which are not part of the repository."""
    directory = os.environ.get("WF_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("WF_TEST_DATA does not name a directory")
    return Path(directory)


@pytest.fixture(scope="session")
def wf():
    """Runs the real program, as a user would."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "wfcli", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session", autouse=True)
def isolate_datasets(tmp_path_factory):
    """Tests neither see the user's datasets nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WF_DATA_CACHE", str(tmp_path_factory.mktemp("data-cache")))
        patch.delenv("WF_DATA", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def disable_process_tuning():
    """In-process commands must not change the allocator or the floating-point mode of the test process.

    With denormals flushed, scipy's k-d tree, which later tests use as a reference, crashes the process.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wfcli.devices.tune_process", lambda training=False: None)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape the surrogates of non-UTF-8 file names in captured logs, which pytest-xdist cannot send."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
