"""Runs models in OpenVINO or in an old onnxruntime, for `hosts.py`. It needs only numpy besides."""

import base64
import json
import sys
from importlib.util import find_spec

import numpy as np


def openvino(path):
    assert not find_spec("openvino_telemetry"), "Install OpenVINO without its telemetry."
    import openvino

    # By default, it computes in bfloat16 on a CPU that can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda feeds: model(feeds).to_tuple()


def onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def encoded(array):
    data = base64.b64encode(array.tobytes()).decode()
    return {"type": array.dtype.name, "shape": array.shape, "data": data}


def decoded(tensor):
    data = bytearray(base64.b64decode(tensor["data"]))
    return np.frombuffer(data, tensor["type"]).reshape(tensor["shape"])


def serve(load):
    for request in map(json.loads, sys.stdin):
        try:
            if "load" in request:
                run, reply = load(request["load"]), {}
            else:
                outputs = run({name: decoded(each) for name, each in request["run"].items()})
                reply = {"outputs": list(map(encoded, outputs))}
        except Exception as error:  # The runtimes' exceptions share no narrower base.
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve({"openvino": openvino, "onnxruntime": onnxruntime}[sys.argv[1]])
