import pytest

from lowtide.store.settings import Settings
from tests.service.running import endless_model, serve


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "variable"),
    [({"job_memory": "10MiB"}, "LOWTIDE_JOB_MEMORY"), ({"job_seconds": 1}, "LOWTIDE_JOB_SECONDS")],
)
def test_a_job_past_a_limit_fails_once_and_names_the_setting(tmp_path, limit, variable):
    settings = Settings(
        data_dir=tmp_path, database_url=None, redis_url=None, blob_url=None, **limit
    )
    with serve(settings) as service:
        job = service.optimize(endless_model(), '{"time_limit": 1}')
    assert (job["status"], job["attempts"]) == ("failed", 1)
    assert variable in job["error"]["detail"]
