import sys

import pytest


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    torch.compiler.reset()
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    """Of this process alone."""
    distributed = pytest.importorskip("torch.distributed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()
