"""What `make run` does: start the service, try it once over HTTP, and leave it serving."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import transformer

MIB = 1 << 20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    if obstacle := _obstacle(port):
        sys.exit(f"Port {port} can't be used ({obstacle}). Choose another: make run PORT=8123")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    service = subprocess.Popen(
        [sys.executable, "-m", "lowtide", "serve", "--port", str(port)],
        env={"LOWTIDE_LOG_LEVEL": "warning", **os.environ},
    )
    try:
        _welcome(f"http://127.0.0.1:{port}", service)
        return service.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        service.terminate()
        service.wait()


def _obstacle(port: int) -> str | None:
    """Checked first, or the model would be sent to whatever else is listening there."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        return str(error)
    return None


def _welcome(address: str, service: subprocess.Popen[bytes]) -> None:
    key = os.environ.get("LOWTIDE_API_KEY", "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as api:
        while not _is_ready(api):
            if service.poll() is not None:
                return
            time.sleep(0.1)
        try:
            if _is_first_start(api):
                _try_it(api)
        except httpx.HTTPError as error:
            _say(f"The example could not be run: {error}")
    _say(f"\nlowtide is serving at {address}. Open it in a browser. Ctrl-C stops it.")


def _is_ready(api: httpx.Client) -> bool:
    try:
        return api.get("/health/ready").is_success
    except httpx.TransportError:
        return False


def _is_first_start(api: httpx.Client) -> bool:
    if (reply := api.get("/v1/jobs")).status_code == httpx.codes.UNAUTHORIZED:
        _say("\nThis service has API keys. Set LOWTIDE_API_KEY to one to run the example.")
        return False
    history = reply.raise_for_status().json()["items"]
    return not any(job["status"] == "succeeded" for job in history)


def _try_it(api: httpx.Client) -> None:
    _say("\nFirst start: optimizing a small generated transformer through the API ...")
    wait = {"Prefer": "wait=20"}
    reply = api.post(
        "/v1/optimize",
        files={"graph": ("transformer.onnx", transformer.build().SerializeToString())},
        data={"options": json.dumps({"memory": "process", "time_limit": 10})},
        headers=wait,
    )
    while (job := reply.raise_for_status().json())["status"] in ("queued", "running"):
        reply = api.get(f"/v1/jobs/{job['id']}", headers=wait)
    if job["status"] != "succeeded":
        _say(f"The job ended as {job['status']}. {(job['error'] or {}).get('detail', '')}")
        return

    measured = job["result"]["measured"]
    for moment in ("before", "after"):
        memory, seconds = measured[moment]["private_bytes"], measured[moment]["latency_seconds"]
        _say(f"  {moment:<6} {memory / MIB:6.1f} MiB, {seconds * 1000:.0f} ms a run")
    idle = measured["idle_bytes"]
    _say(f"  That is the whole process's private memory, above {idle / MIB:.0f} MiB when idle.")
    verification = job["result"]["verification"]["status"]
    _say(f"  Measured in onnxruntime on the CPU. Verification {verification}.")
    _say(f"  Report: {api.base_url.join(job['artifacts']['report.html'])}")


def _say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    sys.exit(main())
