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
