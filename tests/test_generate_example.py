import re
from functools import partial

import pytest

import lowtide
from examples import generate
from tests.decoders import decoder
from tests.onnx_models import saved, session


@pytest.mark.slow
def test_the_result_generates_the_same_tokens_from_the_last_logits_alone(
    tmp_path, capsys, monkeypatch
):
    quick = partial(
        lowtide.optimize,
        disable="chunk,release,order,recompute,opaque,prepack",
        cores=1,
        cache=False,
    )
    monkeypatch.setattr(lowtide, "optimize", quick)
    model, out = saved(decoder(8000, layers=1), tmp_path), tmp_path / "out"
    request = generate.Request(prompt=list(range(300)), most_tokens=12)

    before, after = generate.compare(model, out, request, longest_prompt=300)

    assert after == before
    assert len(set(after)) > 3
    assert session(out / "model.onnx").get_outputs()[0].shape[1] != "sequence"
    assert len(re.findall(r"12 tokens in \d+ MiB of private", capsys.readouterr().out)) == 2
