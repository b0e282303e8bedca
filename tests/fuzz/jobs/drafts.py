"""A model under construction, which knows its values for the sample and how to draw other feeds."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lowtide.graph.onnx.traits import MICROSOFT
from tests.fuzz.jobs.oracle import Refused, Runner
from tests.passes.chunk.splitting import Draft

_LETTERS = "nhwp"
_MOST_ELEMENTS = 40_000
_OTHER_SIZES = {
    "n": (1, 1, 2, 3, 5, 7),
    "h": (1, 2, 3, 5, 7, 8, 9, 11, 13, 15, 16, 17, 21, 24),
    "w": (1, 2, 3, 4, 6, 7, 8, 9, 10, 12, 15, 19),
    "p": (0, 1, 2, 3, 6),
}
_NAMINGS = (
    lambda letter, name, axis: letter,
    lambda letter, name, axis: letter,
    lambda letter, name, axis: None,
    lambda letter, name, axis: f"{name}_{axis}",
    lambda letter, name, axis: "batch" if axis == 0 else None,
)


@dataclass(frozen=True)
class Input:
    declared: onnx.ValueInfoProto
    draw: Callable
    """From a generator and the letters' sizes to an array."""
    has_default: bool = False


class JobDraft(Draft):
    """An input's size is a number or a letter. With a question mark, as in `n?`, it may also be 1.

    Nodes are run as soon as a block asks for a shape, so an invalid one raises `Refused`. An
    input's name starts with its role: `x` for data, `setting`, or `w` for a weight with a default.
    """

    def __init__(self, random):
        super().__init__(0, 0, dynamic=random.random() < 0.75)
        self.random, self._numbers = random, count()
        self.opset = self.pick(
            9, 10, 11, 11, 12, 13, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 23
        )
        height = self.pick(6, 7, 8, 8, 9, 12, 13, 16)
        width = self.pick(height, 4, 5, 6, 8, 11)
        self.sizes = dict(zip(_LETTERS, (self.pick(1, 2, 3, 4), height, width, 3), strict=True))
        self.free = self.pick("nhwp", "nhwp", "nhwp", "n", "hwp", "nhp") if self.dynamic else ""
        self.arrays, self.functions, self.domains = {}, [], set()
        self.keeps_ranks = True
        self.depth = 0
        """How many attempts are under way, one within another."""
        self.offered = None
        """A value that stands in for the next input of its form."""
        self._naming = self.pick(*_NAMINGS)
        self._default_share = self.pick(0, 0, 0, 0.1, 0.4)
        self._fed_share = self.pick(0, 0.3, 0.7)
        self._unranked_share = self.pick(0, 0, 0, 0, 0, 0.6) if self.dynamic else 0
        self._node_share = self.pick(0, 0, 0.5)

    def chance(self, share):
        return self.random.random() < share

    def fresh(self, stem):
        return f"{stem}{next(self._numbers)}"

    def x(self, *shape, dtype=np.float32, within=None):
        if self.offered and (shape, dtype, within) == (("n", 4, "h", "w"), np.float32, None):
            offered, self.offered = self.offered, None
            return offered
        name = self.fresh("x")
        shape = [self._settled(size) for size in shape]
        is_unranked = self.chance(self._unranked_share)
        self.keeps_ranks &= not is_unranked

        def draw(random, sizes):
            lengths = [_length(random, sizes, size) for size in shape]
            if is_unranked and sizes is not self.sizes and random.random() < 0.2:
                lengths = [lengths[1:], [1, *lengths], [2, *lengths]][random.integers(3)]
            return np.asarray(random.uniform(*(within or (-1, 1)), lengths)).astype(dtype)

        dimensions = [
            size if isinstance(size, int) else self._naming(size.rstrip("?"), name, axis)
            for axis, size in enumerate(shape)
        ]
        has_default = bool(self.inputs) and self.chance(self._default_share)
        array = draw(self.random, self.sizes)
        return self._input(name, array, None if is_unranked else dimensions, draw, has_default)

    def _settled(self, size):
        if isinstance(size, int) or size[0] in self.free or (self.dynamic and "?" in size):
            return size
        return _length(self.random, self.sizes, size)

    def setting(self, *options, dtype=np.int64):
        """One of the options: as a constant, or as an input that is fed the others too."""
        arrays = [np.asarray(option, dtype) for option in options]
        array = self.pick(*arrays)
        if not self.chance(self._fed_share):
            return array
        same = all(each.shape == array.shape for each in arrays)
        self.keeps_ranks &= same

        def draw(random, _):
            return arrays[random.integers(len(arrays))]

        dimensions = array.shape if same else [None] * array.ndim
        return self._input(self.fresh("setting"), array, dimensions, draw, self.chance(0.4))

    def constant(self, value):
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = self.fresh("w")
        if array.size and self.chance(self._default_share):
            return self._input(name, array, array.shape, _overriding(array), has_default=True)
        self.arrays[name] = array
        tensor = numpy_helper.from_array(array, name)
        if self.chance(self._node_share):
            self.nodes.append(helper.make_node("Constant", [], [name], f"{name}.", value=tensor))
        else:
            self.weights.append(tensor)
        return name

    def _input(self, name, array, dimensions, draw, has_default):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        declared = helper.make_tensor_value_info(name, kind, dimensions)
        self.inputs.append(Input(declared, draw, has_default=has_default))
        self.arrays[name] = array
        if has_default:
            self.weights.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, inputs, **attributes)

    def node(self, op_type, inputs, outputs=1, **attributes):
        op_type, inputs, attributes = _at_opset(self.opset, op_type, inputs, attributes)
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.fresh(op_type.lower())
        self.domains.update({attributes.get("domain")} & {MICROSOFT})
        made = [f"{name}:{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, made, name, **attributes))
        return made[0] if outputs == 1 else made

    def body(self, write, **given):
        """The graph of what `write` adds. `given` has an example of each input, by a stem."""
        first, given = len(self.nodes), {self.fresh(stem): each for stem, each in given.items()}
        self.arrays |= given
        results = [self.Identity(each) for each in write(*given)]
        inputs = list(map(self.declared, given))
        kinds = [helper.np_dtype_to_tensor_dtype(self.array(each).dtype) for each in results]
        outputs = list(map(helper.make_tensor_value_info, results, kinds, [None] * len(kinds)))
        nodes, self.nodes = self.nodes[first:], self.nodes[:first]
        return helper.make_graph(nodes, self.fresh("body"), inputs, outputs)

    def declared(self, name):
        """With its type, and with its rank unless something in the model may change ranks."""
        kind = helper.np_dtype_to_tensor_dtype((array := self.array(name)).dtype)
        has_rank = self.keeps_ranks or array.dtype != np.float32
        return helper.make_tensor_value_info(name, kind, [None] * array.ndim if has_rank else None)

    def shape(self, name):
        return self.array(name).shape

    def array(self, name):
        if name not in self.arrays:
            nodes = [node for node in self.nodes if node.output[0] not in self.arrays]
            feeds = {each: self.arrays[each] for each in reads(nodes)}
            kinds = (helper.np_dtype_to_tensor_dtype(each.dtype) for each in feeds.values())
            inputs = list(map(helper.make_tensor_value_info, feeds, kinds, [None] * len(feeds)))
            outputs = [onnx.ValueInfoProto(name=each) for node in nodes for each in node.output]
            excerpt = self.around(helper.make_graph(nodes, "excerpt", inputs, outputs))
            made = Runner([excerpt.SerializeToString()], optimized=False).run(feeds)
            if any(
                np.size(each) > _MOST_ELEMENTS for each in made.values() if hasattr(each, "size")
            ):
                raise Refused("The block makes too large a tensor.")
            self.arrays |= made
        return self.arrays[name]

    def around(self, graph):
        opsets = [helper.make_opsetid("", self.opset)]
        ir_version = max(helper.find_min_ir_version_for(opsets), 8 if self.functions else 4)
        opsets += [helper.make_opsetid("local", 1)] if self.functions else []
        opsets += [helper.make_opsetid(domain, 1) for domain in self.domains]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=ir_version, functions=self.functions
        )

    @contextmanager
    def attempt(self):
        """What is added within is taken back if it is refused."""
        lists = ("nodes", "inputs", "weights", "functions")
        lengths = [len(getattr(self, each)) for each in lists]
        self.depth += 1
        try:
            yield
        except Refused:
            for each, length in zip(lists, lengths, strict=True):
                del getattr(self, each)[length:]
        finally:
            self.depth -= 1

    def sample(self):
        needed = (each.declared.name for each in self.inputs if not each.has_default)
        return {name: self.arrays[name] for name in needed}

    def other_feeds(self, random):
        """New values, with any of: other sizes, sizes that differ by input, overridden defaults."""
        changed = [letter for letter in self.free if random.random() < 0.6]
        sizes = self.sizes | {each: int(random.choice(_OTHER_SIZES[each])) for each in changed}
        odd = random.choice(list(self.free)) if self.free and random.random() < 0.35 else None
        if odd and random.random() < 0.05:
            odd, sizes[odd] = None, 0
        overriding, redrawing = random.choice([0, 0.2, 1]), random.choice([0.3, 1])
        feeds = {}
        for each in self.inputs:
            name = each.declared.name
            own = sizes | {odd: 1} if odd and random.random() < 0.5 else sizes
            if name.startswith("x"):
                if not each.has_default or random.random() < 0.8:
                    feeds[name] = each.draw(random, own)
            elif random.random() < (overriding if name.startswith("w") else redrawing):
                feeds[name] = each.draw(random, own)
            elif not each.has_default:
                feeds[name] = self.arrays[name]
        return feeds


def reads(nodes):
    """The names that the nodes and their bodies read from outside, in order."""
    names, made = {}, set()
    for node in nodes:
        names |= dict.fromkeys(filter(None, node.input))
        made.update(node.output)
        for attribute in node.attribute:
            names |= dict.fromkeys(reads(attribute.g.node))
            made.update(each.name for each in attribute.g.input)
    return [name for name in names if name not in made]


def _length(random, sizes, size):
    if isinstance(size, int):
        return size
    if size.endswith("?") and random.random() < 0.4:
        return 1
    return sizes[size[0]] if size[0] in sizes else int(size.rstrip("?"))


def _overriding(array):
    """A weight is shuffled and scaled. Of a few numbers, such as axes or scales, one changes."""

    def draw(random, _):
        other = array.copy().ravel()
        if other.size > 8 or other.dtype == bool:
            other = random.permutation(
                other * other.dtype.type(0.75 if other.dtype.kind == "f" else 1)
            )
        elif random.random() < 0.5 and abs(other[at := random.integers(other.size)]) < 100:
            other[at] += 1
        return other.reshape(array.shape)

    return draw


def _at_opset(opset, op_type, inputs, attributes):
    """Older opsets take as attributes what later ones take as inputs."""
    if opset >= 11 or op_type not in ("Clip", "Pad", "Resize", "Slice", "TopK"):
        return op_type, inputs, attributes
    data, *rest = inputs
    if op_type == "Resize":
        mode = {"mode": attributes.get("mode", "nearest")}
        return ("Resize" if opset == 10 else "Upsample"), [data, *rest[1:]], mode
    if any(isinstance(each, str) for each in rest) or (
        opset == 10 and op_type in ("Slice", "TopK")
    ):
        return op_type, inputs, attributes
    names = {"Clip": ("min", "max"), "Pad": ("pads", "value"), "Slice": ("starts", "ends", "axes")}
    if op_type == "TopK":
        return op_type, [data], attributes | {"k": int(rest[0][0])}
    moved = zip(names[op_type], (np.asarray(each).tolist() for each in rest), strict=False)
    return op_type, [data], attributes | dict(moved)
