"""Environments with no onnxruntime, or with one that no metadata describes."""

import sys
import tomllib
from pathlib import Path

import pytest

import lowtide
from lowtide.contract.runtime import OLDEST_RELEASE, NoRuntime, runtime_release, runtime_version
from lowtide.runtime.ort.process import ChildProcess
from lowtide.store.backends import open_backends
from lowtide.store.settings import load_settings
from tests.onnx_models import Sketch, saved
from tests.pipeline import graphs


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a module of this source before the real one. Without a source there is none at all."""

    def put(source):
        runtime_version.cache_clear()
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
        if source is not None:
            del sys.modules["onnxruntime"]
            (package := tmp_path / "site/onnxruntime").mkdir(parents=True)
            (package / "__init__.py").write_text(source)
            monkeypatch.syspath_prepend(package.parent)

    yield put
    runtime_version.cache_clear()


def layer(folder):
    s = Sketch(18)
    return saved(s.model(s.Tanh(s.MatMul(s.input("x", 3, 512), s.weight(512, 512)))), folder)


def test_only_the_extra_installs_it_and_asks_for_what_is_checked():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert not [each for each in project["dependencies"] if "onnxruntime" in each]
    extra = project["optional-dependencies"]["onnxruntime"]
    assert extra == ["onnxruntime>={}.{}".format(*OLDEST_RELEASE)]


def test_the_version_is_the_one_that_an_import_gives():
    import onnxruntime

    assert runtime_version() == onnxruntime.__version__


@pytest.mark.parametrize(
    ("version", "release"), [("1.19.0", (1, 19)), ("1.100.0.dev1+cu12", (1, 100)), ("2.0", (2, 0))]
)
def test_any_build_counts_and_is_not_imported(install, version, release):
    install(f'import absent\n__version__ = "{version}"\n')
    assert (runtime_version(), runtime_release()) == (version, release)


def test_too_old_a_release_is_refused(install):
    install('__version__ = "1.9.0"')
    with pytest.raises(NoRuntime, match=r"1\.9\.0 is installed, and lowtide needs 1\.19 or later"):
        runtime_version()


def test_a_model_job_without_it_names_the_fix_and_writes_nothing(install, tmp_path):
    install(None)
    with pytest.raises(NoRuntime, match="pip install onnxruntime"):
        lowtide.optimize(layer(tmp_path), tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_the_service_does_not_start_without_it(install):
    install(None)
    with pytest.raises(NoRuntime), open_backends(load_settings()):
        pass


def test_a_buffer_list_needs_none(install, tmp_path):
    install(None)
    result = lowtide.optimize(graphs.saved(tmp_path, graphs.BUFFERS), tmp_path / "out")
    assert result.planned.after.arena_bytes == graphs.BUFFERS_PEAK


def test_a_build_that_fails_to_import_is_not_blamed_on_the_model(install):
    install('__version__ = "1.30.0"\nprint("A warning")\nraise OSError("No libcudart.so.13")')
    child = ChildProcess(timeout_seconds=60)
    with pytest.raises(NoRuntime, match=r"1\.30\.0 .* can't be imported: No libcudart\.so\.13\."):
        child.ask("idle")
    assert not child.is_running
