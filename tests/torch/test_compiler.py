"""Training under a schedule, against eager PyTorch."""

import copy
from collections import Counter
from contextlib import nullcontext

import pytest

from lowtide import BadInput
from tests.service.running import serve
from tests.torch import models
from tests.torch.models import Stack, torch

# isort: split
from benchmarks.inputs.classifiers import Classifier
from benchmarks.probes.training import peak_bytes
from lowtide.store.settings import Settings
from lowtide.torch import BudgetWarning, backend

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::lowtide.torch.BudgetWarning")]

QUICK = {"iterations": 5_000, "cores": 1}


def tightest(**options):
    """No schedule meets this budget, so the solver recomputes all that helps."""
    return backend(budget="1%", **QUICK, **options)


def train(model, run, batches, context=nullcontext):
    """All that a user could observe of some steps of training."""
    torch.manual_seed(1)
    seen = []
    for batch in batches:
        batch = batch.clone()
        with context():
            outputs = run(batch)
        leaves = outputs if isinstance(outputs, tuple) else (outputs,)
        sum(leaf.sum() for leaf in leaves if leaf.requires_grad).backward()
        gradients = [weight.grad for weight in model.parameters()]
        seen.append((outputs, batch, gradients, [buffer.clone() for buffer in model.buffers()]))
        model.zero_grad()
    return seen, torch.rand(1)


def assert_trains_as_eager(model, compiler, rows=(256, 256), context=nullcontext, **settings):
    batches = [torch.randn(count, 32) for count in rows]
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend=compiler, **settings)
    expected = train(model, model, batches, context)
    torch.testing.assert_close(train(twin, compiled, batches, context), expected)


def reruns(plan):
    return {name for name, count in Counter(plan.schedule).items() if count > 1}


CASES = {
    "random": lambda: Stack(models.noise),
    "views": lambda: Stack(models.views),
    "attention": lambda: Stack(models.attention),
    "checkpoint": lambda: Stack(models.checkpointed),
    "cond": lambda: Stack(models.branch, depth=2),
    "custom function": lambda: Stack(lambda x: models.Clipped.apply(x)),
    "custom operator": lambda: Stack(lambda x: x * models.jitter(x.detach())),
    "encoder layer": models.Encoder,
    "batch norm": models.Normed,
    "mutation": models.Mutating,
    "mutation after a graph break": models.MutatingLater,
    "tied weights": models.Tied,
    "many outputs": models.ManyOutputs,
    "graph break": models.Broken,
}


@pytest.mark.parametrize("case", CASES)
def test_training_matches_eager(case):
    compiler = tightest()
    assert_trains_as_eager(CASES[case](), compiler)
    assert compiler.plans
    assert all(map(reruns, compiler.plans))


def test_a_mutated_input_too_large_to_copy_is_read_only_in_the_forward_pass():
    assert_trains_as_eager(models.Mutating(), tightest(), rows=(2048, 2048))


def test_batch_norm_can_be_rerun():
    compiler = tightest()
    assert_trains_as_eager(models.Normed(), compiler)
    assert any("batch_norm" in name for name in reruns(compiler.plans[0]))


@pytest.mark.parametrize("rows", [8, 2048])
@pytest.mark.parametrize(
    "step",
    [lambda x: x.t(), lambda x: x.sin_().cos().tanh(), lambda x: x[1:].mul_(3).sin().cos()],
    ids=["only a view", "in place", "in place on a view"],
)
def test_an_input_that_needs_a_gradient(step, rows):
    def outcome(run):
        x = leaf * 2
        y = run(x)
        return x, y, torch.autograd.grad(x.sum() + y.square().sum(), leaf)

    leaf = torch.randn(rows, 32, requires_grad=True)
    torch.testing.assert_close(outcome(torch.compile(step, backend=tightest())), outcome(step))


def test_two_forward_passes_share_one_backward_pass():
    model, batches = models.Normed(), [torch.randn(64, 32)]
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend=tightest())
    torch.testing.assert_close(
        train(twin, lambda x: compiled(x) * compiled(x + 1), batches),
        train(model, lambda x: model(x) * model(x + 1), batches),
    )


def test_a_graph_with_an_opaque_object_warns_and_trains():
    def profiled(x):
        with torch.profiler.record_function("part"):
            return x.sin()

    with (
        torch._dynamo.config.patch(capture_profiler_record_function=True),
        pytest.warns(BudgetWarning, match="nothing recomputed"),
    ):
        assert_trains_as_eager(Stack(profiled), tightest())


def test_autocast():
    assert_trains_as_eager(Stack(), tightest(), context=lambda: torch.autocast("cpu"))


def test_one_dynamic_plan_serves_every_size():
    compiler = tightest()
    assert_trains_as_eager(Stack(models.attention), compiler, rows=(64, 96, 50, 128))
    _static, dynamic = compiler.plans
    assert reruns(dynamic)


def test_sizes_that_depend_on_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        model = Stack(lambda x: x[x[:, 0] > 0.8], depth=2)
        assert_trains_as_eager(model, tightest(), fullgraph=True)


def test_backward_can_be_repeated_also_after_a_plain_step():
    model, x = Stack(models.noise), torch.randn(64, 32)
    compiled = torch.compile(model, backend=tightest())
    compiled(x).backward()
    loss = compiled(x)
    first = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, list(model.parameters())), first)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_needs_no_plan(mode):
    model, x, compiler = Stack(), torch.randn(8, 32), tightest()
    with mode():
        torch.testing.assert_close(torch.compile(model, backend=compiler)(x), model(x))
    assert compiler.plans == []


def test_the_measured_peak_is_the_planned_one_and_within_the_budget():
    blocks = [models.DecoderBlock(64, heads=2) for _ in range(4)]
    model = Classifier(models.Embeddings(64, 64, 64), blocks, torch.nn.Linear(64, 64))
    inputs = torch.randint(64, (2, 32, 64))
    compiler = backend(budget="50%", **QUICK)
    compiled = torch.compile(copy.deepcopy(model), backend=compiler)
    compiled(*inputs).backward()
    compiled.zero_grad()
    measured = peak_bytes(lambda: compiled(*inputs).backward())
    [plan] = compiler.plans
    assert plan.budget_met
    assert measured == pytest.approx(plan.peak_bytes, rel=0.05)
    assert measured <= 0.5 * peak_bytes(lambda: model(*inputs).backward())


def test_a_budget_out_of_reach_warns():
    compiler = tightest()
    with pytest.warns(BudgetWarning, match="is not met"):
        torch.compile(Stack(), backend=compiler)(torch.randn(64, 32))
    assert compiler.plans[0].budget_met is False


def test_a_server_solves(tmp_path):
    with serve(Settings(data_dir=tmp_path)) as service:
        compiler = tightest(server=str(service.api.base_url), disable=["chunk"])
        assert_trains_as_eager(Stack(models.noise), compiler)
        [job] = service.api.get("/v1/jobs").json()["items"]
    assert job["result"]["kind"] == "cost_graph"
    assert job["result"]["planned"]["after"]["peak_bytes"] == compiler.plans[0].peak_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "lots"}, "no budget"),
        ({"budgte": "5%"}, "budget"),
        ({"compiler": "triton"}, "compiler='inductor'"),
        ({"dry_run": True}, "does not apply"),
        ({"gradient": "loss"}, "does not apply"),
        ({"server": "localhost:8000"}, "http://"),
        ({"api_key": "key"}, "server="),
    ],
)
def test_bad_options_are_refused_before_compiling(options, message):
    with pytest.raises(BadInput, match=message):
        backend(**options)
