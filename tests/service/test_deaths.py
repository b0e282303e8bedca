"""`kill -9` of each process of a service, and what is left afterwards."""

import hashlib
import socket
from pathlib import Path

import pytest

from tests.service.running import BUFFERS, WAIT, embedded, is_gone, serve, worker
from tests.store.fixtures import blob_files
from tests.store.servers import eventually, frozen, kill

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve(embedded(tmp_path_factory.mktemp("data"))) as service:
        yield service


def assert_nothing_is_left(process, blow):
    family, folder = [process, process.parent(), *eventually(process.children)], Path(process.cwd())
    blow(process)
    eventually(lambda: all(map(is_gone, family)) and not folder.exists())


def test_cancelling_kills_the_job_and_all_that_it_started(service):
    job = service.start_endless_job()
    cancel = f"/v1/jobs/{job['id']}/cancel"
    assert_nothing_is_left(service.job_process(job, 1), lambda _: service.api.post(cancel))
    assert service.job(job)["status"] == "canceled"


def test_only_deaths_of_its_own_count_against_a_job_and_the_third_fails_it(service):
    def with_its_fork_server(process):
        """Frozen, the worker can't start an attempt on a spare that is about to be killed."""
        with frozen(service.worker()):
            kill(*(tree := service.worker().children(recursive=True)))
            eventually(lambda: all(map(is_gone, tree)))

    def with_the_whole_tree(process):
        """Its supervisor has time to report the job's death, as if that were all."""
        tree = [service.worker(), *service.worker().children(recursive=True)]
        with frozen(service.worker()):
            kill(process)
            eventually(lambda: not process.is_running())
            kill(*tree[1:])
        kill(service.worker())

    blows = [kill, kill, lambda process: kill(process.parent()), with_its_fork_server]
    blows += [with_the_whole_tree, lambda _: kill(service.worker()), kill]
    job = service.start_endless_job()
    for attempt, blow in enumerate(blows, start=1):
        assert_nothing_is_left(service.job_process(job, attempt), blow)
    ended = service.job(job, WAIT)
    assert (ended["status"], ended["attempts"]) == ("failed", len(blows))
    assert "signal 9" in ended["error"]["detail"]


def test_a_running_job_does_not_need_the_fork_server_and_later_ones_get_another(service):
    with service.held_job(service.worker()) as job:
        kill(*service.worker().children())
    service.assert_succeeds(job, attempts=1)
    for _ in range(2):  # The first has the spare that the old fork server left.
        service.assert_succeeds(service.optimize(BUFFERS, '{"cache": false}'), attempts=1)


def test_killing_the_api_costs_neither_a_running_job_nor_a_sound_upload(tmp_path):
    settings, content = embedded(tmp_path), bytes(40 << 20)
    head = (
        b"POST /v1/graphs HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99999999\r\n"
        b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        b'--b\r\nContent-Disposition: form-data; name="graph"; filename="g"\r\n\r\n'
    )
    with worker(settings) as process:
        with (
            serve(settings, "--workers", "0") as service,
            service.held_job(process) as job,
            socket.create_connection(("127.0.0.1", service.api.base_url.port)) as connection,
        ):
            connection.sendall(head + content)
            eventually(lambda: any(file.stat().st_size > 1 << 20 for file in blob_files(settings)))
            service.process.kill()

        with serve(settings, "--workers", "0") as service:
            service.assert_succeeds(job, attempts=1)
            url = f"/v1/graphs/{hashlib.sha256(content).hexdigest()}"
            assert service.api.get(url).status_code == 404
            service.api.post("/v1/graphs", files={"graph": content}).raise_for_status()
            assert service.api.get(url).json()["size_bytes"] == len(content)
