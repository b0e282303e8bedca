import pytest

from lowtide.contract.jobs import JobRequest
from tests.store.fixtures import backends, fresh_settings, settings, upload  # noqa: F401
from tests.store.steps import jobs_of

# ruff: noqa: F811


@pytest.fixture
def jobs(backends):
    return jobs_of(backends)


@pytest.fixture
def work(backends):
    return JobRequest(graph_id=upload(backends))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "plan.csv").write_text("id,lower,upper,size,offset\n")
    return [tmp_path / "plan.csv"]
