"""In CI a skipped test fails the run: a missing server must not pass for a working one.

Only a test marked gpu may skip there, and with --require-gpu not even that.
"""

import os
import shutil
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest

pytest_plugins = ["tests.gpu.devices"]

# Validate after every stage, and let no failing pass be dropped in silence.
os.environ["LOWTIDE_STRICT"] = "1"

_DATA = Path(mkdtemp(prefix="lowtide-tests-"))
_TEST_NUMBERS = count()


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail a gpu test that would skip.")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A data folder for each test, set ahead of its fixtures: none may find another's plans."""
    os.environ["LOWTIDE_DATA_DIR"] = str(_DATA / str(next(_TEST_NUMBERS)))


@pytest.fixture(autouse=True, scope="session")
def _one_core_for_each_job():
    """The other cores run other tests. A job in this process gets more only if it asks."""
    with patch("lowtide.pipeline.job.usable_cores", return_value=1):
        yield


def pytest_unconfigure():
    shutil.rmtree(_DATA, ignore_errors=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if hasattr(report, "wasxfail"):
        return report
    if not item.get_closest_marker("gpu"):
        _fail_if_skipped_in_ci(report)
    elif item.config.getoption("--require-gpu"):
        _fail_if_skipped(report, "This test must run on a GPU.")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _fail_if_skipped_in_ci(report)
    return report


def _fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true":
        _fail_if_skipped(report, "In CI only a test marked gpu may be skipped.")


def _fail_if_skipped(report, rule):
    if report.skipped:
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{rule} {reason}"
