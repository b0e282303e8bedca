"""`lowtide.torch.compile` on stock Hugging Face models, as their users call them."""

import copy
import inspect
import logging
import pickle
from collections import OrderedDict, namedtuple

import pytest

from lowtide import BadInput
from tests.torch.models import Stack, nn, torch

# isort: split
import lowtide.torch
from lowtide.torch import BudgetWarning
from lowtide.torch.compiler import Backend

hf = pytest.importorskip("transformers", reason="`make test` installs it")

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 50}
ROOMY = {"budget": "1GiB"}
RECENT = pytest.mark.skipif(torch.__version__ < "2.13", reason="an older Dynamo breaks the graph")


def gpt2(**changes):
    config = hf.GPT2Config(bos_token_id=0, eos_token_id=0, **{**SIZES, **changes})
    return hf.GPT2LMHeadModel(config)


MODELS = {
    "qwen2": lambda: hf.Qwen2ForCausalLM(
        hf.Qwen2Config(intermediate_size=16, num_key_value_heads=1, **SIZES)
    ),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(intermediate_size=16, **SIZES)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=50, d_model=16, d_ff=16, num_layers=1, decoder_start_token_id=0)
    ),
}


def batch():
    ids = torch.randint(1, 50, (2, 8))
    return {"input_ids": ids, "labels": ids, "attention_mask": (ids > 5).long()}


@pytest.fixture
def graphs(monkeypatch):
    """Dynamo's graphs, which run unplanned. Planning takes seconds, and has its own tests."""
    found = []
    monkeypatch.setattr(Backend, "__call__", lambda _, graph, __: found.append(graph) or graph)
    return found


def output_count(graph):
    return len(graph.graph.output_node().args[0])


@pytest.mark.parametrize("name", ["qwen2", "bert", pytest.param("t5", marks=RECENT)])
def test_a_stock_call_is_one_graph_that_returns_only_the_loss(name, graphs):
    model, inputs = MODELS[name]().eval(), batch()
    loss = lowtide.torch.compile(lambda: model(**inputs).loss)()
    assert list(map(output_count, graphs)) == [1]
    torch.testing.assert_close(loss, model(**inputs).loss)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("outside", [True, False])
def test_it_is_one_graph_under_distributed_data_parallel(outside, graphs):
    def replicated(model):
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)

    compiled = lowtide.torch.compile(outputs=["loss"])
    model = gpt2(vocab_size=20_000, tie_word_embeddings=False)
    run = compiled(replicated(model)) if outside else replicated(compiled(model))
    result = run(**batch())
    result.loss.backward()
    assert list(map(output_count, graphs)) == [1]
    assert result.logits is None
    assert all(weight.grad is not None for weight in model.parameters())
    assert torch._dynamo.config.optimize_ddp is True


def test_the_trainer_trains_evaluates_and_saves_in_mixed_precision(tmp_path):
    def outcome(model):
        arguments = hf.TrainingArguments(
            tmp_path,
            max_steps=2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            logging_steps=1,
            bf16=True,
            use_cpu=True,
            optim="sgd",
            disable_tqdm=True,
        )
        trainer = hf.Trainer(model, arguments, train_dataset=rows)
        trainer.train()
        losses = [entry["loss"] for entry in trainer.state.log_history[:2]]
        return torch.tensor(losses), torch.tensor(trainer.predict(rows).predictions)

    ids = torch.randint(1, 50, (8, 8))
    # Rows differ in their counts of labels, so a loss that missed `num_items_in_batch` would too.
    rows = [{"input_ids": row, "labels": row.where(row > 20, -100), "note": "x"} for row in ids]
    model = gpt2(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    compiled = lowtide.torch.compile(copy.deepcopy(model), outputs=["loss"], **ROOMY)
    torch.testing.assert_close(outcome(compiled), outcome(model))
    assert [plan.budget_met for plan in compiled.plans] == [True]
    compiled.save_pretrained(tmp_path / "saved")
    loaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert loaded.config.architectures == ["GPT2LMHeadModel"]
    torch.testing.assert_close(loaded.state_dict(), compiled.state_dict())


def test_a_compiled_module_is_the_module(graphs):
    model = gpt2()
    compiled = lowtide.torch.compile(model, outputs="loss")
    assert isinstance(compiled, hf.GPT2LMHeadModel)
    assert inspect.signature(compiled.forward) == inspect.signature(model.forward)
    assert list(compiled.state_dict()) == list(model.state_dict())
    assert model(**batch()).logits is not None
    compiled.note = "shared"
    model.eval()
    assert (model.note, compiled.training) == ("shared", False)
    prompt = {"input_ids": batch()["input_ids"], "max_new_tokens": 3, "pad_token_id": 0}
    assert torch.equal(compiled.generate(**prompt), model.generate(**prompt))
    assert graphs == []


def test_a_copy_is_compiled_and_has_its_own_weights_and_a_pickle_is_plain():
    compiled = lowtide.torch.compile(Stack(depth=1), **ROOMY)
    twin = copy.deepcopy(compiled)
    twin(torch.randn(8, 32)).backward()
    assert (len(twin.plans), compiled.plans) == (1, [])
    assert twin.layers[0].weight.grad is not None
    assert compiled.layers[0].weight.grad is None
    linear = lowtide.torch.compile(nn.Linear(2, 2))
    assert b"lowtide" not in pickle.dumps(linear)
    torch.testing.assert_close(pickle.loads(pickle.dumps(linear)).state_dict(), linear.state_dict())


class Head(nn.Linear):
    def __init__(self, pack):
        super().__init__(4, 512)
        self.pack, self.stem = pack, nn.Identity()

    def forward(self, x):
        logits = super().forward(self.stem(x))
        return self.pack(loss=logits.logsumexp(1).mean(), logits=logits)


@pytest.mark.parametrize(
    ("pack", "loss", "logits"),
    [
        (dict, "loss", lambda result: result["logits"]),
        (OrderedDict, "loss", lambda result: result["logits"]),
        (namedtuple("Result", "loss logits"), "loss", lambda result: result.logits),
        (lambda **parts: tuple(parts.values()), 0, lambda result: result[1]),
    ],
    ids=["dict", "ordered dict", "named tuple", "tuple"],
)
def test_outputs_are_dropped_in_training_and_whole_in_evaluation(pack, loss, logits, graphs):
    compiled, x = lowtide.torch.compile(Head(pack), outputs=[loss]), torch.randn(8, 4)
    assert logits(compiled(x)) is None
    with torch.no_grad():
        assert logits(compiled(x)).shape == (8, 512)
    assert logits(compiled.eval()(x)).shape == (8, 512)
    assert list(map(output_count, graphs)) == [1, 2]


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize(
    ("pack", "message"),
    [(dict, "no 'los', only 'loss' and 'logits'"), (lambda loss, logits: loss, "Leave the option")],
)
def test_an_output_that_is_not_there_is_named(pack, message):
    with pytest.raises(BadInput, match=message):
        lowtide.torch.compile(Head(pack), outputs=["los"], fullgraph=True)(torch.randn(8, 4))


@RECENT
def test_a_graph_break_deep_inside_does_not_bring_dropped_outputs_back(graphs):
    def interrupt(_, inputs):
        with torch.no_grad(), torch.autocast("cpu"):
            torch._dynamo.graph_break()
            gram = inputs[0].T @ inputs[0]
        return inputs[0] @ gram.float()

    model, x = Head(dict), torch.randn(8, 4, requires_grad=True)
    model.stem.register_forward_pre_hook(interrupt)
    loss, expected = lowtide.torch.compile(model, outputs="loss")(x)["loss"], model(x)["loss"]
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(expected, x))
    assert output_count(graphs[-1]) == 1


@pytest.mark.usefixtures("graphs")
def test_a_step_may_register_a_hook():
    """Hugging Face models do, in the first call that collects router logits or hidden states."""

    def step(x):
        handle = layer.register_forward_hook(lambda _, __, result: 2 * result)
        result = layer(x)
        handle.remove()
        return result

    layer, x = nn.Linear(2, 2), torch.randn(2)
    torch.testing.assert_close(lowtide.torch.compile(step)(x), 2 * layer(x))


def test_large_outputs_that_hold_the_peak_point_to_the_option():
    compiled = lowtide.torch.compile(Head(dict), budget="10%", iterations=1000, cores=1)
    with pytest.warns(BudgetWarning, match=r'outputs=\["loss"\]'):
        compiled(torch.randn(64, 4))


def test_only_an_error_in_the_log_breaks_the_graph(graphs, caplog):
    def step(x):
        log.info("skipped")
        x = x.sin()
        log.error("kept")
        return x.cos()

    log = logging.getLogger(__name__)
    lowtide.torch.compile(step)(torch.ones(2))
    assert len(graphs) == 2
    assert [text for name, _, text in caplog.record_tuples if name == __name__] == ["kept"]
    with pytest.raises(torch._dynamo.exc.Unsupported):
        lowtide.torch.compile(step, fullgraph=True)(torch.ones(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lowtide.torch.compile("gpt2"), "module or a function"),
        (lambda: lowtide.torch.compile(Stack(), outputs=[]), "names no outputs"),
        (lambda: lowtide.torch.compile(Stack(), dynamic="yes"), "True or False"),
        (lambda: lowtide.torch.compile(Stack(), output=["loss"]), "outputs"),
        (lambda: lowtide.torch.compile(budget="lots"), "no budget"),
        (lambda: lowtide.torch.backend(outputs=["loss"]), "lowtide.torch.compile"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, message):
    with pytest.raises(BadInput, match=message):
        make()
