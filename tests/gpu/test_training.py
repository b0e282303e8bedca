"""Hugging Face models train within a budget on a GPU. One tiny case keeps the check working."""

from dataclasses import dataclass
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

import lowtide.torch  # noqa: E402
from benchmarks.probes.training import peak_bytes, relative_error, taken_gradient  # noqa: E402
from benchmarks.suite import mib  # noqa: E402
from benchmarks.timing import in_turns, seconds  # noqa: E402

pytestmark = pytest.mark.slow

CASES = [
    *((m, c, "float32") for m in ("qwen", "gpt2", "vit") for c in ("inductor", "eager")),
    ("qwen", "inductor", "bfloat16"),
    ("gpt2", "inductor", "float16"),
    ("gpt2", "eager", "bfloat16"),
    ("vit", "eager", "bfloat16"),
    ("qwen", "eager", "float16"),
    ("vit", "eager", "float16"),
]
"""Every pair of a model, a compiler and a type. All the triples would take too long to compile."""

ACTIVATION_SHARE = 0.5
LOSS_SCALE = 2.0**10
"""Low enough that no case overflows, so GradScaler never has to skip a step."""


@dataclass(frozen=True)
class Trainer:
    """A step as in PyTorch's recipe for mixed precision, up to where the weights would change."""

    model: torch.nn.Module
    loss: object
    device: str
    dtype: torch.dtype

    def backward(self):
        scaler = torch.amp.GradScaler(self.device, LOSS_SCALE, enabled=self.dtype == torch.float16)
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.loss()
        scaler.scale(loss).backward()
        scaler.unscale_(torch.optim.SGD(self.model.parameters()))

    def step(self):
        self.backward()
        self.model.zero_grad()
        torch.get_device_module(self.device).synchronize()

    def gradient(self):
        self.backward()
        return taken_gradient(self.model)


def check_training(name, compiler, dtype, device, scale):
    pytest.importorskip("transformers")
    from benchmarks.inputs.training import built

    torch.compiler.reset()
    workload = built(name, scale, device)
    trainer = partial(Trainer, workload.model, device=device, dtype=getattr(torch, dtype))
    eager, exact = trainer(workload.loss), trainer(workload.loss, dtype=torch.float32).gradient()
    eager_error, eager_bytes = (
        relative_error(eager.gradient(), exact),
        peak_bytes(eager.step, device),
    )

    budget_bytes = exact.nbytes + int(ACTIVATION_SHARE * (eager_bytes - exact.nbytes))
    ours = trainer(lowtide.torch.compile(workload.loss, budget=budget_bytes, compiler=compiler))
    first_seconds = seconds(ours.step)
    error, measured_bytes = relative_error(ours.gradient(), exact), peak_bytes(ours.step, device)
    [plan] = ours.loss.plans
    _, timing = in_turns([eager.step, ours.step], rounds=3)
    print(
        f"Peak in MiB: eager {mib(eager_bytes)}, budget {mib(budget_bytes)}, "
        f"predicted {mib(plan.peak_bytes)}, measured {mib(measured_bytes)}.\n"
        f"Gradients are {error:.1e} from eager's in float32, and eager's own {eager_error:.1e}.\n"
        f"The first step took {first_seconds:.0f} s, and later ones {timing.median_seconds:.3f} s: "
        f"{timing.ratio:.2f} times eager's."
    )

    # Sixteen bits round by more than 1e-4 in eager too.
    assert error <= (1e-4 if dtype == "float32" else 2 * eager_error)
    assert plan.budget_met
    assert measured_bytes <= 1.05 * budget_bytes
    assert plan.peak_bytes == pytest.approx(measured_bytes, rel=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "compiler", "dtype"), CASES)
def test_training_on_a_gpu(name, compiler, dtype, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU.")
    if dtype == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.xfail("This GPU has no bfloat16.")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # It keeps only ten bits.
    torch.cuda.empty_cache()  # Other processes run other cases.
    check_training(name, compiler, dtype, "cuda", "full")


def test_the_check_runs_on_the_cpu():
    check_training("gpt2", "eager", "float32", "cpu", "tiny")
