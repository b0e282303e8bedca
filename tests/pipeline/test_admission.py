import numpy as np
import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.pipeline.admission import admit
from tests.graph.dynamic_models import plain_decoder
from tests.graph.textual import parse, run

PROMPT = {
    "input_ids": np.array([[2, 0, 1]]),
    "attention_mask": np.ones((1, 3), np.int64),
    "position_ids": np.arange(3)[None],
}


def admitted(model, sample, **dims):
    return admit(model, sample, Options(dims=dims), pytest.fail)


def test_a_sample_is_resized_to_the_top_of_the_ranges(tmp_path):
    model = parse(tmp_path, "g (float[?, ?] a, float[?, ?] b) => (float[] y) { y = Add(a, b) }")
    sample = dict.fromkeys("ab", np.eye(2, 3, dtype=np.float32))
    resized = admitted(model, sample, **{"a[0]": "1..4"}).sample
    assert all(np.array_equal(resized[n], np.tile(sample[n], (2, 1))) for n in "ab")
    with pytest.raises(BadInput, match=r"has a\[0\] at 2, outside the range 3..4"):
        admitted(model, sample, **{"a[0]": "3..4"})


@pytest.mark.parametrize(
    ("dims", "total"), [({}, 3), ({"sequence": "1..8"}, 8), ({"past": "0..6", "batch": "1..2"}, 9)]
)
def test_a_sample_may_leave_out_an_empty_cache(tmp_path, dims, total):
    model = plain_decoder(tmp_path)
    sample = admitted(model, PROMPT, **dims).sample
    assert run(model, sample)[1].shape[1] == total
    assert sample["position_ids"][-1, -1] == total - 1
    assert sample["input_ids"][0, :3].tolist() == [2, 0, 1]


def test_a_past_is_never_made_up_for_a_sample(tmp_path):
    with pytest.raises(BadInput, match=r"lacks keys\. Only an empty cache"):
        admitted(plain_decoder(tmp_path), PROMPT | {"attention_mask": np.ones((1, 5), np.int64)})
