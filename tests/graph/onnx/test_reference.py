"""The table of operators for which onnx's reference implementation may be used."""

from pathlib import Path

import pytest

import lowtide
from lowtide.graph.onnx.reference import AGREED, is_agreed, reference_outputs
from tests.single_nodes import cases_of


@pytest.mark.slow
@pytest.mark.parametrize("op", AGREED)
def test_each_listed_version_agrees_with_onnxruntime(op):
    for version in AGREED[op]:
        agreeing = 0
        for case in cases_of(op, version):
            try:
                outputs = reference_outputs(case.proto, case.opset, case.feeds)
            except (TypeError, ValueError):  # No answer is no wrong answer.
                continue
            case.check(outputs)
            agreeing += 1
        assert agreeing, f"No case shows that {op} agrees at opset {version}."


def test_an_opset_counts_as_the_version_that_it_has():
    opsets = [at for at in range(7, 20) if is_agreed("", "Softmax", at)]
    assert opsets == list(range(13, 20))
    assert not is_agreed("com.microsoft", "Softmax", 13)


def test_no_other_module_imports_the_reference():
    sources = Path(lowtide.__file__).parent.rglob("*.py")
    importers = [path.name for path in sources if "from onnx.reference" in path.read_text()]
    assert importers == ["reference.py"]
