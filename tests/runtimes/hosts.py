"""The runtimes that a portable model must work in, each in a process of its own.

`install.sh` sets them up. A request and its reply are each a line of JSON.
"""

import json
import os
import subprocess
from pathlib import Path

from tests.runtimes.serve import decoded, encoded

_HERE = Path(__file__).parent
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lowtide-tools/runtimes")

COMMANDS = {
    "openvino": [FOLDER / "openvino/bin/python", "-I", _HERE / "serve.py", "openvino"],
    # V8's optimizing compiler would take longer over the runtime than the tests take to run.
    "onnxruntime-web": ["node", "--liftoff-only", _HERE / "serve.cjs"],
    "onnxruntime-1.18": [
        *(FOLDER / "onnxruntime-1.18/bin/python", "-I", _HERE / "serve.py", "onnxruntime")
    ],
}


class Refused(Exception):
    """The runtime does not load the model, does not take the feeds, or has crashed."""


class Host:
    """Holds one model at a time."""

    def __init__(self, name):
        self.name, self._process = name, None

    def load(self, path):
        if self._process is None:
            modules = {"NODE_PATH": str(FOLDER / "onnxruntime-web/node_modules")}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._process = subprocess.Popen(COMMANDS[self.name], env=os.environ | modules, **pipes)
        self._ask(load=str(path))

    def run(self, feeds):
        """The outputs, in the model's order."""
        reply = self._ask(run={name: encoded(array) for name, array in feeds.items()})
        return list(map(decoded, reply["outputs"]))

    def close(self):
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _ask(self, **request):
        if self._process is None:
            raise Refused(f"{self.name} holds no model.")
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            self.close()
            raise Refused(f"{self.name} crashed.")
        if "error" in (reply := json.loads(line)):
            raise Refused(f"{self.name}: {' '.join(reply['error'].split())}")
        return reply
