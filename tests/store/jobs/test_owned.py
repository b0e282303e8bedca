import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import JobRequest
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.jobs import copy_artifacts
from tests.store.steps import jobs_of, optimized


def test_a_run_holds_its_source_job_which_must_have_made_a_model(backends, tmp_path):
    jobs = jobs_of(backends)
    source, packed = (optimized(backends, tmp_path, kind) for kind in ("onnx", "buffers"))
    work = JobRequest(type="run", source_job_id=source.id)
    job = jobs.submit(work)
    assert (job.graph_id, job.source_job_id) == (source.graph_id, source.id)
    folder = copy_artifacts(backends, "default", source.id, tmp_path / "copy")
    assert (folder / "plan.json").read_text() == "onnx"

    for change, error, words in [
        ({"source_job_id": job.id}, Conflict, "queued"),
        ({"source_job_id": packed.id}, BadInput, "made no model"),
        ({"graph_id": packed.graph_id}, BadInput, "another graph"),
    ]:
        with pytest.raises(error, match=words):
            jobs.submit(work.model_copy(update=change))
    with pytest.raises(NotFound):
        jobs_of(backends, "other").submit(work)
    with pytest.raises(Conflict, match=job.id):
        jobs.delete(source.id)
    jobs.cancel(job.id)
    jobs.delete(source.id)
    with pytest.raises(NotFound):
        copy_artifacts(backends, "default", source.id, tmp_path / "again")
