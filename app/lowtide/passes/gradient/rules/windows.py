"""Convolutions and pools: windows that slide over a fine tensor to make a coarse one."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import Array
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Ints, Term
from lowtide.passes.gradient.rules.indexing import added_by_number
from lowtide.passes.gradient.step import NoRule, Rule, Step

RULES = RuleTable[Rule]()
_SPATIAL = slice(2, None)
_WHOLE_WINDOWS_OPSET = 22
"""From it on, the standard drops a last window that starts in the padding, as runtimes do."""


@dataclass(frozen=True)
class _Windows:
    """Each vector has an entry for each spatial axis."""

    kernel: Ints
    strides: Array
    dilations: Array
    group: int
    before: Ints
    fine: Ints
    coarse: Ints

    @property
    def axes(self) -> range:
        return range(2, 2 + len(self.strides))

    @property
    def excess(self) -> Ints:
        """How far the last window reaches past the fine tensor's end."""
        span = (self.kernel - 1) * self.dilations + 1
        return (self.coarse - 1) * self.strides + span - self.before - self.fine

    def slide(self, op_type: str, x: Term, weights: Term, **lists: Array) -> Term:
        lists = {"strides": self.strides, "dilations": self.dilations, **lists}
        settings = {name: tuple(each.tolist()) for name, each in lists.items()}
        return x.op(op_type, weights, group=self.group, **settings)

    def gather(self, x: Term, weights: Term) -> Term:
        """The convolution, from fine to coarse."""
        build, excess = x.build, self.excess
        if isinstance(self.before, Term) or isinstance(excess, Term):
            pads = build.joined(0, 0, self.before, 0, 0, build.ints("Max", excess, 0))
            whole = self.slide("Conv", x.op("Pad", pads), weights)
        else:
            pads = np.concatenate([self.before, np.maximum(excess, 0)])
            whole = self.slide("Conv", x, weights, pads=pads)
            if (-excess < self.strides).all():
                return whole
        return whole.sliced([0] * len(self.axes), self.coarse, self.axes)

    def scatter(self, g: Term, weights: Term) -> Term:
        """The transposed convolution, from coarse to fine."""
        excess = self.excess
        if isinstance(self.before, Term) or isinstance(excess, Term):
            whole = self.slide("ConvTranspose", g, weights, output_padding=self.strides - 1)
            return whole.sliced(self.before, self.before + self.fine, self.axes)
        pads = np.concatenate([self.before, np.maximum(excess, 0)])
        missed = np.maximum(-excess, 0)
        return self.slide("ConvTranspose", g, weights, pads=pads, output_padding=missed)


def _pads_to_same(s: Step) -> bool:
    return bool(s.attr("auto_pad", "").startswith("SAME"))


def _windows(s: Step, fine: Term, coarse: Term) -> _Windows:
    kernel = s.attr("kernel_shape")
    count = len(kernel) if kernel else s.rank(s.input(1)) - 2
    windows = _Windows(
        kernel=np.array(kernel) if kernel else s.shape(s.input(1), _SPATIAL),
        strides=np.array(s.attr("strides", [1] * count)),
        dilations=np.array(s.attr("dilations", [1] * count)),
        group=s.attr("group", 1),
        before=np.array(s.attr("pads", [0] * count)[:count]),
        fine=s.shape(fine, _SPATIAL),
        coarse=s.shape(coarse, _SPATIAL),
    )
    if not _pads_to_same(s) and not s.attr("output_shape"):
        return windows
    needed = windows.excess + windows.before + np.array(s.attr("output_padding", [0] * count))
    total = s.build.ints("Max", needed, 0)
    is_upper = s.attr("auto_pad") == "SAME_UPPER"
    return replace(windows, before=total // 2 if is_upper else total - total // 2)


def _kernel_gradient(s: Step, windows: _Windows, fine: Term, coarse: Term) -> Term:
    """A convolution that sums over the batch, with the coarse tensor as its kernel."""
    rank = windows.axes.stop
    if windows.group == 1:
        by_channel = fine.swapped(0, 1, rank)
    else:
        channels = s.size(s.input(1), 1)
        grouped = fine.reshaped(0, windows.group, channels, -1).op("Transpose", perm=(2, 1, 0, 3))
        by_channel = grouped.reshaped(channels, -1, windows.fine)
    exchanged = replace(
        windows,
        kernel=windows.coarse,
        coarse=windows.kernel,
        strides=windows.dilations,
        dilations=windows.strides,
    )
    return exchanged.gather(by_channel, coarse.swapped(0, 1, rank)).swapped(0, 1, rank)


@RULES.rule("Conv")
def _conv(s: Step, index: int) -> Term:
    windows = _windows(s, s.x, s.y)
    if index == 2:
        return s.g.sum([0, *windows.axes])
    return _kernel_gradient(s, windows, s.x, s.g) if index else windows.scatter(s.g, s.input(1))


def _check_output_shape(s: Step) -> None:
    """For these forms, onnxruntime infers one shape and gives another."""
    wanted, given = s.attr("output_shape", ()), (s.shapes.shape(s.x.value) or ())[2:]
    if any(size and goal < size for goal, size in zip(wanted, given, strict=False)):
        raise NoRule("with an output_shape below its input's")
    if not wanted and _pads_to_same(s) and any(s.attr("output_padding", ())):
        raise NoRule(f"with auto_pad={s.attr('auto_pad')} and output_padding")


@RULES.rule("ConvTranspose")
def _conv_transpose(s: Step, index: int) -> Term:
    _check_output_shape(s)
    windows = _windows(s, s.y, s.x)
    if index == 2:
        return s.g.sum([0, *windows.axes])
    return _kernel_gradient(s, windows, s.g, s.x) if index else windows.gather(s.g, s.input(1))


def _check_padding(s: Step) -> None:
    """For these forms, onnxruntime infers one shape and gives another."""
    kernel, dilations = np.array(s.attr("kernel_shape")), np.array(s.attr("dilations", [1]))
    if _pads_to_same(s) and dilations.max() > 1:
        raise NoRule(f"with auto_pad={s.attr('auto_pad')} and dilations")
    reach = np.add(s.attr("pads", [0] * 2 * len(kernel))[len(kernel) :], s.attr("strides", 1))
    may_start_late = (reach > (kernel - 1) * dilations + 1).any()
    if s.attr("ceil_mode") and may_start_late and s.build.opset < _WHOLE_WINDOWS_OPSET:
        raise NoRule("with ceil_mode and a window that may lie wholly in the padding")


@RULES.rule("AveragePool")
def _average_pool(s: Step, _: int) -> Term:
    """Pooling and summing a plane of ones tells what each window is divided by."""
    _check_padding(s)
    if _pads_to_same(s) and np.subtract(s.attr("strides", 1), s.attr("kernel_shape")).max() > 1:
        # The padding may then be negative, which some runtimes take for none.
        raise NoRule(f"with auto_pad={s.attr('auto_pad')} and gaps between its windows")
    windows, build = _windows(s, s.x, s.y), s.build
    kernel = build.filled(1, s.x.dtype, build.joined(1, 1, windows.kernel))
    plane = build.filled(1, s.x.dtype, build.joined(1, 1, windows.fine))
    share = plane.op("AveragePool", **s.settings()) / windows.gather(plane, kernel).op("Max", 1)
    planes = (s.g * share).reshaped(-1, 1, windows.coarse)
    return windows.scatter(planes, kernel).reshaped(s.shape(s.x))


@RULES.rule("MaxPool")
def _max_pool(s: Step, _: int) -> Term:
    """The pool runs again for its indices, which take more memory than its result."""
    _check_padding(s)
    pooled = s.x.op("MaxPool", **s.settings("storage_order"))
    return added_by_number(s, s.build.second_output(pooled, ir.DataType.INT64))
