"""This release reads all that any release has stored."""

import pytest

from lowtide.store.backends import open_backends
from lowtide_migrations import migrate
from tests.api.keyed import bearer
from tests.api.serving import serving
from tests.releases.snapshots import KEY, RELEASES, read, recorded_replies, restore
from tests.service.running import BUFFERS

pytestmark = pytest.mark.slow


def without_new_fields(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_fields, now, then))
    return now


@pytest.mark.parametrize("release", RELEASES)
def test_its_key_opens_the_same_jobs_artifacts_uploads_and_session(release, tmp_path):
    with open_backends(restore(release, tmp_path)) as backends:
        migrate(backends.database)
        with serving(backends) as api:
            assert api.get("/v1/jobs").status_code == 401
            api.headers.update(bearer(KEY))
            replies = recorded_replies(release)
            for path, then in replies.items():
                assert without_new_fields(read(api, path), then) == then, path

            graph = {"graph": BUFFERS.replace(b"c,", b"z,")}
            again = api.post("/v1/optimize", files=graph, headers={"idempotency-key": "queued"})
            assert again.json()["id"] == replies["/v1/jobs"]["items"][0]["id"]
