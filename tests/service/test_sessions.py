"""An eager session through a real service, and across a restart of it."""

import io

import numpy as np
import onnxruntime
import pytest

from lowtide.store.settings import Settings
from tests.service.running import WAIT, serve

pytestmark = pytest.mark.slow

STEPS = [
    {"op": "variable", "name": "x", "value": {"data": [[-1.0, 2.0]]}},
    {"op": "constant", "name": "w", "value": {"data": [[1.0], [3.0]]}},
    {"op": "Neg", "name": "n", "inputs": ["w"]},
    {"op": "MatMul", "name": "y", "inputs": ["x", "n"]},
]


def test_a_session_outlives_the_service_and_ends_as_a_model(tmp_path):
    settings = Settings(data_dir=tmp_path, database_url=None, redis_url=None, blob_url=None)
    with serve(settings) as service:
        url = f"/v1/sessions/{service.api.post('/v1/sessions').json()['id']}"

        def post(route, **body):
            return service.api.post(f"{url}/{route}", json=body, headers=WAIT)

        assert post("evaluate", steps=STEPS).json()["result"]["ran"] == ["n", "y"]
        before = service.api.get(url).json()
        bad = [{"op": "Abs", "inputs": ["x"]}, {"op": "MatMul", "inputs": ["x", "x"]}]
        refused = post("evaluate", steps=bad)
        assert refused.status_code == 422
        assert refused.json()["detail"].startswith("steps.1: MatMul(x: FLOAT[1, 2]")
        after = service.api.get(url).json()
        assert (after["version"], after["log"]) == (1, before["log"])
        assert post("evaluate", steps=[{"op": "set"}]).status_code == 422
        assert post("evaluate", fetch=["x" * (5 << 20)]).status_code == 413

    with serve(settings) as service:
        change = {"op": "set", "name": "x", "value": {"data": [[1, 1]]}}
        job = post("evaluate", steps=[change], fetch=["y"]).json()
        assert (job["result"]["ran"], job["result"]["values"]["y"]["data"]) == (["y"], [[-4]])
        assert (
            np.load(io.BytesIO(service.api.get(job["artifacts"]["values.npz"]).content))["y"] == -4
        )
        for route, more in (("export", {}), ("optimize", {"options": {"time_limit": 5}})):
            job = post(route, outputs=["y"], **more).json()
            model = service.api.get(job["artifacts"]["model.onnx"]).content
            feeds = {"x": np.array([[2, 1]], np.float32)}
            assert onnxruntime.InferenceSession(model).run(["y"], feeds)[0] == -5
        assert (job["type"], job["result"]["kind"]) == ("optimize", "onnx")
        [listed] = service.api.get("/v1/sessions").json()["items"]
        assert (url.endswith(listed["id"]), listed["version"], "log" in listed) == (True, 2, False)
        assert service.api.delete(url).status_code == 204
        assert post("evaluate").status_code == 404
