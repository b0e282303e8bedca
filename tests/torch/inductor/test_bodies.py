import pytest

from tests.torch.models import torch

# isort: split
from benchmarks.probes.training import peak_bytes
from lowtide.torch.inductor.bodies import CompiledBody

pytestmark = pytest.mark.slow

aten = torch.ops.aten


def test_a_body_serves_any_size_in_two_compilations_and_adds_to_its_sum_in_place():
    def trip(x, total, rows):
        aten.addmm_.default(total, aten.permute.default(x, [1, 0]), x)
        return (aten.reshape.default(aten.mm.default(x, aten.permute.default(x, [1, 0])), [rows]),)

    body = CompiledBody(torch.fx.symbolic_trace(trip))
    total, pieces = torch.zeros(256, 256), torch.randn(21, 256).split([8, 3, 4, 6])
    for x in pieces:
        [products] = body(x, total, len(x) ** 2)
        torch.testing.assert_close(products, (x @ x.T).flatten())
    whole = torch.cat(pieces)
    torch.testing.assert_close(total, whole.T @ whole)
    assert len(body.specializations) == 2
    assert peak_bytes(lambda: body(pieces[0], total, 64)) < total.nbytes / 10
