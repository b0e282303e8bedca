"""Every reader takes a damaged input or refuses it with BadInput, and does nothing else.

LOWTIDE_FUZZ=50 makes the run fifty times as long, and LOWTIDE_FUZZ_SEED gives it other cases.
"""

import faulthandler
import json
import random
import shutil

import numpy as np
import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.running import RunOptions
from lowtide.pipeline.onnx import reference
from lowtide.pipeline.run.runner import run
from lowtide.runtime.ort.failures import Unsupported
from tests.fuzz import readers
from tests.fuzz.mutations import LENGTH, SEED

pytestmark = pytest.mark.slow

HANG_SECONDS = 300
CASES = {
    readers.buffer_list: 300,
    readers.cost_graph: 300,
    readers.archive: 300,
    readers.model: 250,
    readers.sample: 200,
    readers.plan: 150,
    readers.multipart: 300,
    readers.options: 500,
    readers.session_steps: 150,
    readers.cache_entry: 12,
}


def no_trace(*_, **__):
    raise Unsupported("A run in onnxruntime takes a process, and is not our reader.")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reader", CASES, ids=lambda reader: reader.__name__)
def test_damaged_input_is_read_or_refused(tmp_path, monkeypatch, reader):
    monkeypatch.setattr(reference, "trace_shapes", no_trace)
    cases, refused = int(CASES[reader] * LENGTH), 0
    for case in range(cases):
        (folder := tmp_path / str(case)).mkdir()
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=2)
        try:
            reader(folder, random.Random(f"{SEED}/{case}"))
        except BadInput:
            refused += 1
        except Exception as error:
            error.add_note(f"This is case {case} of seed {SEED}. Its files are in {folder}.")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
        shutil.rmtree(folder)
    assert refused < cases, "No input got through, so only the first check was tried."


@pytest.mark.parametrize("damage", [{"sharing": "in_place", "source": None}, {"buffer": "gone"}])
def test_a_plan_that_names_what_it_lacks_is_refused(tmp_path, damage):
    files = readers.arena_folder()
    plan = json.loads(files["plan.json"])
    next(each for each in plan["values"].values() if each["storage"] == "arena").update(damage)
    (tmp_path / "model.onnx").write_bytes(files["model.onnx"])
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(BadInput, match="bytes that the plan does not have"):
        run(tmp_path, {"x": np.ones((2, 3), "f"), "c": np.array(True)}, RunOptions())
