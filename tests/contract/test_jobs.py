import pytest
from pydantic import ValidationError

from lowtide.contract.jobs import Job, JobRequest

OPTIONS = {"budget": "50%", "from_a_later_release": True}


def test_a_job_from_a_later_server_still_reads():
    unset = ["inputs_id", "progress", "result", "error", "started_at", "finished_at"]
    job = Job.model_validate(
        dict.fromkeys(unset)
        | {"id": "j", "type": "optimize", "status": "queued", "cached": False, "attempts": 0}
        | {"graph_id": "g", "graph_name": "g", "artifacts": {}, "created_at": 0, "options": OPTIONS}
    )
    assert job.options.budget == "50%"


def test_a_request_with_an_unknown_option_is_refused():
    with pytest.raises(ValidationError, match="no option"):
        JobRequest(graph_id="g", options=OPTIONS)
