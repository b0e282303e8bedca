import pytest


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    torch.compiler.reset()
    torch.set_num_threads(1)
    torch.manual_seed(0)
