from contextlib import ExitStack

import pytest

from lowtide.store.backends import open_backends
from lowtide.store.settings import Settings
from lowtide_migrations import migrate
from tests.api.serving import GRAPH, assert_problem, serving
from tests.store.servers import postgres_server, redis_server


@pytest.mark.slow
def test_the_api_outlives_its_backends_and_names_the_one_that_is_away(tmp_path):
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(ExitStack()), stack.enter_context(ExitStack())
        settings = Settings(
            data_dir=tmp_path,
            database_url=postgres.enter_context(postgres_server())(),
            redis_url=redis.enter_context(redis_server()),
            blob_url=None,
        )
        backends = stack.enter_context(open_backends(settings))
        migrate(backends.database)
        api = stack.enter_context(serving(backends))
        assert api.get("/health/ready").status_code == 200

        redis.close()
        assert_problem(api.get("/health/ready"), 503, "Redis")
        assert api.post("/v1/optimize", files=GRAPH).status_code == 202

        postgres.close()
        assert_problem(reply := api.get("/v1/jobs"), 503, "database")
        assert "retry-after" in reply.headers
        assert api.get("/health/live").status_code == 200
