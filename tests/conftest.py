"""In CI a skipped test fails the run: a missing server must not pass for a working one."""

import os

import pytest

# Validate after every stage, and let no failing pass be dropped in silence.
os.environ["LOWTIDE_STRICT"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu") and not hasattr(report, "wasxfail"):
        _fail_if_skipped_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _fail_if_skipped_in_ci(report)
    return report


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"In CI only a test marked gpu may be skipped. {reason}"
