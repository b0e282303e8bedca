"""PyTorch's private names stay in one module, which says so clearly if one is missing."""

import ast
import runpy
import sys
from pathlib import Path

import pytest

from tests.torch.models import torch

# isort: split
import lowtide
from lowtide.torch import private

PRIVATE = Path(private.__file__)
SOURCES = [path for path in Path(lowtide.__file__).parent.rglob("*.py") if path != PRIVATE]


@pytest.fixture(scope="module")
def trees():
    """The source files that can reach PyTorch."""
    texts = {path: path.read_text() for path in SOURCES}
    return [(path, ast.parse(text)) for path, text in texts.items() if "torch" in text]


def is_private(name):
    return name == "experimental" or (name.startswith("_") and not name.endswith("__"))


def private_names(tree):
    """Imports from PyTorch, and attributes of anything but `self`, `aten` or lowtide's own."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                paths = ((prefix + alias.name).split(".") for alias in names)
                yield from (
                    n for path in paths if path[0] == "torch" for n in path if is_private(n)
                )
            case ast.Attribute(value=owner, attr=name) if is_private(name):
                is_ours = name.startswith("_lowtide") or ast.unparse(owner) in ("self", "cls")
                if not is_ours and not ast.unparse(owner).endswith("aten"):
                    yield name


def words(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(word)) | ast.Attribute(attr=word) | ast.keyword(arg=word):
                yield word


def test_no_other_module_uses_a_private_name(trees):
    assert [(file, name) for file, tree in trees for name in private_names(tree)] == []
    found = set(private_names(ast.parse(PRIVATE.read_text())))
    assert found >= {"_dynamo", "experimental", "_schema", "_execution_engine"}


@pytest.mark.slow
def test_each_config_flag_in_use_is_checked(trees):
    inductor = private.inductor()
    configs = (private.dynamo_config, inductor.config, inductor.autograd_config)
    # Flags of one word, such as `debug`, have namesakes everywhere.
    flags = {flag for config in configs for flag in config._config if not flag.isalpha()}
    used = flags.intersection(word for _, tree in trees for word in words(tree))
    assert used >= {"optimize_ddp", "custom_partitioner_fn", "triton.cudagraphs"}
    assert used - set(words(ast.parse(PRIVATE.read_text()))) == set()


REMOVALS = {
    "_sympy.interp": lambda patch: patch.setitem(sys.modules, "torch.utils._sympy.interp", None),
    "boxed_nop": lambda patch: patch.delattr("torch._dynamo.backends.debugging.boxed_nop"),
    "_execution_engine": lambda patch: patch.delattr(torch.autograd.Variable, "_execution_engine"),
    "optimize_ddp": lambda patch: patch.delitem(torch._dynamo.config._config, "optimize_ddp"),
    "combo_kernels": lambda patch: patch.delitem(
        private.inductor().config._config, "combo_kernels"
    ),
}


@pytest.mark.parametrize("name", REMOVALS)
def test_a_missing_name_is_an_error_that_says_what_to_do(name):
    with pytest.MonkeyPatch.context() as patch:
        REMOVALS[name](patch)
        with pytest.raises(ImportError, match=rf"PyTorch 2\..*{name}.*upgrade lowtide"):
            runpy.run_path(str(PRIVATE))["inductor"]()
