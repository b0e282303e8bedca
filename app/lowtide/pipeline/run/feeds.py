"""Which outputs of one step are inputs of the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lowtide.contract.errors import BadInput, BadOption
from lowtide.contract.running import RunOptions
from lowtide.contract.wording import suggestion
from lowtide.graph.onnx.defaults import NEXT_SUFFIX
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import DeclaredInput, declared_inputs
from lowtide.graph.onnx.structure import name_of


@dataclass(frozen=True)
class FeedBack:
    targets: Mapping[str, DeclaredInput]
    """By output."""
    warnings: tuple[str, ...] = ()
    _held: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: OnnxModel, options: RunOptions) -> Self:
        """`X.next` feeds `X`, unless the options say otherwise of either."""
        inputs = {each.name: each for each in declared_inputs(model.ir)}
        outputs = [name_of(value) for value in model.ir.graph.outputs]
        for output, target in options.feed_back.items():
            for name, kind, known in ((output, "output", outputs), (target, "input", inputs)):
                if name not in known:
                    raise BadOption(
                        f"feed_back names {name!r}, which is no {kind} of the model. "
                        f"{suggestion(name, known)}"
                    )
        free = inputs.keys() - options.feed_back.values()
        usual = {o: o.removesuffix(NEXT_SUFFIX) for o in outputs if o.endswith(NEXT_SUFFIX)}
        pairs = {o: name for o, name in usual.items() if name in free} | options.feed_back
        if options.loop_size > 1 and not pairs:
            return cls({}, ("No output feeds an input, so every step had the same inputs.",))
        return cls({output: inputs[name] for output, name in pairs.items()})

    def inputs_from(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Copies, since the next step writes over the arena while it reads them."""
        for output, target in self.targets.items():
            value, held = outputs[output], self._held.get(target.name)
            if getattr(value, "dtype", None) != target.dtype.numpy():
                raise BadInput(
                    f"Output {output} can't feed {target.name}, which takes a tensor of "
                    f"{target.dtype.name.lower()}. Feed back an output of that type."
                )
            target.check_shape(value.shape, f"Output {output}")
            # An input that is also an output may still have to feed another input.
            if held is None or held.shape != value.shape or target.name in outputs:
                self._held[target.name] = value.copy()
            else:
                held[...] = value
        return self._held
