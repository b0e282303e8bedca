"""Each limit holds at its edge, and a small file that stands for a huge one is refused at once."""

import gzip
import io
import json
import pickle
import re
import resource
import stat
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lowtide import pipeline
from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options, parse_options
from lowtide.graph.formats import archives
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.sample_files import checked_sample, read_arrays
from lowtide.graph.source import read_source
from tests.fuzz.seeds import model, with_external_data

CSV = b"id,lower,upper,size\na,0,2,8\nb,0,2,8\nc,0,2,8\n"
NODES = [{"name": name, "inputs": [], "outputs": [], "cost": 1} for name in "abc"]
COSTS = json.dumps({"version": 1, "inputs": [], "outputs": [], "values": {}, "nodes": NODES})
CHAIN = "g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Neg(b) }"
MODEL = model(CHAIN).SerializeToString()
LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def zipped(*files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files:
            archive.writestr(name, content)
    return packed.getvalue()


def saved(folder, content):
    data = content.SerializeToString() if isinstance(content, onnx.ModelProto) else content
    (folder / "upload").write_bytes(data)
    return folder / "upload"


def read(folder, content):
    return read_source(saved(folder, content), folder / "scratch")


def unpacked_bytes(folder):
    return sum(path.stat().st_size for path in (folder / "scratch").rglob("*") if path.is_file())


EDGES = {
    "rows": ("MOST_NODES", 3, CSV),
    "rows with no last line end": ("MOST_NODES", 3, CSV.replace(b"\n", b"\r\n").strip()),
    "cost nodes": ("MOST_NODES", 3, COSTS.encode()),
    "model nodes": ("MOST_NODES", 3, MODEL),
    "text": ("MOST_TEXT_BYTES", len(CSV), CSV),
    "text in gzip": ("MOST_TEXT_BYTES", len(CSV), gzip.compress(CSV)),
    "text in zip": ("MOST_TEXT_BYTES", len(CSV), zipped(("a", CSV))),
    "model in gzip": ("MOST_GUNZIPPED_MODEL_BYTES", len(MODEL), gzip.compress(MODEL)),
    "zip": ("MOST_UNPACKED_BYTES", len(MODEL) + 1, zipped(("a.onnx", MODEL), ("b", "b"))),
    "entries": ("MOST_ZIP_ENTRIES", 2, zipped(("a.csv", CSV), ("b/", ""))),
    "folders": ("MOST_ZIP_PATH_PARTS", 3, zipped(("a/b/c.csv", CSV))),
    "archives": ("MOST_ARCHIVE_NESTING", 2, gzip.compress(zipped(("a.csv", CSV)))),
}


@pytest.mark.parametrize("edge", EDGES)
def test_a_limit_is_met_but_not_passed(tmp_path, monkeypatch, edge):
    name, most, content = EDGES[edge]
    monkeypatch.setattr(limits, name, most)
    read(tmp_path, content)
    monkeypatch.setattr(limits, name, most - 1)
    with pytest.raises(BadInput, match=r"limit of|at most|nested more than"):
        read(tmp_path, content)


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    stated = re.search(r"## Limits\n(.*?)\n## ", page, re.DOTALL)[1]
    for name, most in vars(limits).items():
        if name.startswith("MOST_"):
            spellings = (
                f"{most:,}",
                f"{most >> 20} MiB",
                f"{most >> 30} GiB",
                f"2^{most.bit_length() - 1}",
            )
            assert any(re.search(rf"\| {re.escape(each)}\b", stated) for each in spellings), name


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped(("a.onnx", data))])
def test_junk_is_refused_before_it_is_unpacked(tmp_path, pack):
    with pytest.raises(BadInput, match="binary data"):
        read(tmp_path, pack(bytes(4 << 20)))
    assert unpacked_bytes(tmp_path) == 0


def test_only_a_model_has_its_neighbours_unpacked(tmp_path):
    read(tmp_path, zipped(("a.csv", CSV), ("junk", bytes(1 << 20))))
    assert unpacked_bytes(tmp_path) == len(CSV)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_rarer_methods_are_read(tmp_path, method):
    assert read(tmp_path, zipped(*with_external_data().items(), method=method)).kind == "onnx"


def test_a_long_directory_is_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MOST_DIRECTORY_BYTES", 1000)
    with pytest.raises(BadInput, match="20,000 entries"):
        read(tmp_path, zipped(*((f"{number}", "") for number in range(100))))


@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "\\x", "C:\\x", "{folder}/x"])
def test_no_entry_leaves_the_archive(tmp_path, name):
    with pytest.raises(BadInput, match="points outside"):
        read(tmp_path, zipped(("a.onnx", MODEL), (name.format(folder=tmp_path), "x")))
    assert not list(tmp_path.rglob("x"))


def test_links_and_twins_are_refused(tmp_path):
    link = zipfile.ZipInfo("w.bin")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(BadInput, match="symbolic link"):
        read(tmp_path, zipped(("a.onnx", MODEL), (link, "../upload")))
    with pytest.raises(BadInput, match="twice"):
        read(tmp_path, zipped(("top/a.onnx", MODEL), ("./top\\a.onnx", MODEL)))


def elsewhere(location, name="w"):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[2])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def in_body(proto, tensor):
    body = helper.make_graph([], "body", [], [], [tensor])
    proto.graph.node.append(helper.make_node("Any", [], [], domain="local", body=body))


def as_default(proto, tensor):
    proto.functions.add(name="f").attribute_proto.append(helper.make_attribute("w", tensor))


def in_node(**wrap):
    [(name, wrapped)] = wrap.items()
    return lambda proto, tensor: proto.graph.node.append(
        helper.make_node("Any", [], [], domain="local", **{name: wrapped(tensor)})
    )


HOLDERS = {
    "initializer": lambda proto, tensor: proto.graph.initializer.append(tensor),
    "body": in_body,
    "default": as_default,
    "attribute": in_node(value=lambda tensor: tensor),
    "list": in_node(values=lambda tensor: [tensor]),
    "sparse": in_node(value=lambda tensor: onnx.SparseTensorProto(values=tensor)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_no_tensor_reads_a_neighbouring_folder(tmp_path, holder):
    for folder in ("graph", "graph2"):
        (tmp_path / folder).mkdir()
    (tmp_path / "graph2/w").write_bytes(bytes(8))
    (tmp_path / "graph/link").symlink_to(tmp_path / "graph2")
    for location in ("../graph2/w", "..\\graph2\\w", "link/w", str(tmp_path / "graph2/w")):
        HOLDERS[holder](proto := model(CHAIN), elsewhere(location))
        with pytest.raises(BadInput, match=r"outside the model's folder|has external data"):
            read(tmp_path / "graph", proto)


@pytest.mark.parametrize("holder", ["default", "list"])
def test_a_large_tensor_that_is_no_weight_keeps_its_contents(tmp_path, holder):
    tensor = numpy_helper.from_array(np.arange(999, dtype="f"), "w")
    HOLDERS[holder](proto := model(CHAIN), tensor)
    written = save_model(load_model(saved(tmp_path, proto)), tmp_path / "out")
    assert tensor.raw_data in written.read_bytes()


def test_a_model_may_have_more_data_files_than_a_process_has_descriptors(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    with (tmp_path / "probe").open("w") as probe:
        allowed = 2 * probe.fileno() + 20
    proto = model(CHAIN)
    for name in map(str, range(allowed)):
        proto.graph.initializer.append(elsewhere(name, name))
        (tmp_path / name).write_bytes(bytes(8))
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, before[1]))
    try:
        assert len(load_model(saved(tmp_path, proto)).ir.graph.initializers) == allowed
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def calls(depth, width, leaf="b = Neg(a)"):
    def nodes(level):
        return " ".join(f"{'b' * (at + 1)} = local.f{level - 1}(a)" for at in range(width))

    functions = (
        f"{LOCAL} f{at} (a) => (b) {{ {nodes(at) if at else leaf} }}" for at in range(depth)
    )
    return model(f"g (float x) => (float y) {{ y = local.f{depth - 1}(x) }} {' '.join(functions)}")


def passed_bodies(depth):
    """The function runs the graph that it is given twice, and that graph calls it again."""
    nodes = "y = Neg(x)"
    for _ in range(depth):
        nodes = f"y = local.f(x) <it = t () => (y) {{ {nodes} }}>"
    twice = "b = If <then_branch: graph = @it, else_branch: graph = @it> (a)"
    return model(f"g (bool x) => (bool y) {{ {nodes} }} {LOCAL} f <it> (a) => (b) {{ {twice} }}")


def test_calls_nest_up_to_the_limit(tmp_path):
    read(tmp_path, calls(limits.MOST_GRAPH_NESTING, 1))
    for depth in (limits.MOST_GRAPH_NESTING + 1, 400):
        with pytest.raises(BadInput, match="nests calls more than 24"):
            read(tmp_path, calls(depth, 1))


def graph(nodes, weights="", given="float[2] x"):
    return model(f"g ({given}) => (y) {weights} {{ {nodes} }}")


def shaped(dims):
    return graph("y = Expand(x, s)", f"<int64[{len(dims)}] s = {{{str(dims)[1:-1]}}}>", "float x")


def nested_types(depth):
    proto = model(CHAIN)
    kind = proto.graph.value_info.add(name="a").type
    for _ in range(depth):
        kind = kind.sequence_type.elem_type
    kind.tensor_type.elem_type = TensorProto.FLOAT
    return proto


DOUBLING = " ".join(f"{'x' * (at + 1)} = Gather({'x' * at}, {'x' * at})" for at in range(1, 40))
HUGE = {
    "calls": (lambda: calls(20, 10), "2,000,000 nodes"),
    "calls of nothing": (lambda: calls(20, 10, leaf=""), "2,000,000 nodes"),
    "passed bodies": (lambda: passed_bodies(22), "2,000,000 nodes"),
    "protobuf": (lambda: nested_types(200), "damaged"),
    "elements": (lambda: shaped([2**31, 2**31, 2**31]), "more than any machine holds"),
    "empty": (lambda: shaped([0, 2**62, 2**62]), "more than any machine holds"),
    "rank": (lambda: shaped([1] * 33), "33 dimensions"),
    "input rank": (lambda: graph("y = Neg(x)", given=f"float{[1] * 33} x"), "33 dimensions"),
    "weight rank": (lambda: graph("y = Neg(w)", f"<float{[1] * 33} w = {{1}}>"), "33 dimensions"),
    "doubling rank": (lambda: graph(f"{DOUBLING} y = Neg(x)", "", "int64[1, 1] x"), "dimensions"),
}


@pytest.mark.parametrize("case", HUGE)
def test_a_small_model_that_stands_for_too_much_is_refused(tmp_path, case):
    build, words = HUGE[case]
    with pytest.raises(BadInput, match=words):
        pipeline.inspect(saved(tmp_path, build()), Options())


def test_a_huge_constant_is_sized_and_not_made(tmp_path):
    proto = graph("c = ConstantOfShape(s) y = Add(x, c)", f"<int64[2] s = {{{2**38}, 2}}>")
    assert pipeline.inspect(saved(tmp_path, proto), Options()).peak_bytes == 2**41


def test_options_are_bounded_too():
    deep = json.dumps({"constants": {"c": json.loads("[" * 64 + "]" * 64)}})
    for given, words in ((deep, "64 levels"), ({"shapes": {"x": [1] * 33}}, "at most 32")):
        with pytest.raises(BadInput, match=words):
            parse_options(given)


def npy(descr, shape, data=b""):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + data


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (npy("<f4", (2**40,)), "damaged"),
        (npy("<f4", (0, 2**60)), "more than any machine holds"),
        (npy("|V0", (2**40,)), "no size"),
        (npy("<f4", (1,) * 33, bytes(4)), "33 dimensions"),
        (npy("<U1", (1,), b"\xff" * 4), "invalid characters"),
        (npy(">U1", (), b"\0\0\xd8\0"), "invalid characters"),
    ],
    ids=["absent", "empty", "void", "rank", "not a character", "surrogate"],
)
def test_an_array_is_not_taken_at_its_word(tmp_path, array, words):
    with pytest.raises(BadInput, match=words):
        read_arrays(saved(tmp_path, zipped(("x.npy", array))))


def test_a_sample_is_bounded_as_sent_and_as_converted(tmp_path, monkeypatch):
    taker = load_model(saved(tmp_path, graph("y = Neg(x)", given="double[n] x")))
    sample = saved(tmp_path, zipped(("x.npy", npy("|b1", (1000,), bytes(1000)))))
    for most_bytes, words in ((7999, "inputs alone take"), (1000, "unpacks to more")):
        monkeypatch.setattr(limits, "MOST_SAMPLE_BYTES", most_bytes)
        with pytest.raises(BadInput, match=words):
            checked_sample(read_arrays(sample), taker)


def test_a_sample_is_never_unpickled(tmp_path):
    class Marking:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    pickled = pickle.dumps(Marking())
    for sample in (pickled, zipped(("x.npy", pickled)), zipped(("x.npy", npy("|O", (), pickled)))):
        with pytest.raises(BadInput):
            read_arrays(saved(tmp_path, sample))
    assert not (tmp_path / "unpickled").exists()
