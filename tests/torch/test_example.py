import re

import pytest

from tests.torch.models import torch  # noqa: F401

# isort: split
from examples import train


@pytest.mark.slow
def test_the_training_loop_learns_within_its_budget(capsys):
    train.main(steps=11)
    said = capsys.readouterr().out
    first, last = map(float, re.findall(r"loss (\S+)", said))
    assert last < first
    assert said.rstrip().endswith("is met.")


@pytest.mark.slow
def test_fine_tuning_gives_the_losses_that_it_gives_without_lowtide(tmp_path, capsys):
    finetune = pytest.importorskip("examples.finetune", reason="`make test` installs transformers")
    (text := tmp_path / "text.txt").write_text(train.__doc__ * 9)
    words = [str(text), "--steps=2", "--batch=1", "--length=16"]
    expected = finetune.finetune(finetune.parse([*words, "--plain"]))
    assert finetune.finetune(finetune.parse(words)) == pytest.approx(expected, rel=1e-4)
    assert expected[1] < expected[0]
    assert capsys.readouterr().out.rstrip().endswith("is met.")
