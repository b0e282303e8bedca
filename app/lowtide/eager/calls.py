"""One call on a stored session, as a job's process carries it out in its folder."""

import math
from pathlib import Path
from typing import Any

from lowtide.contract import sessions
from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.sessions import Call, EvaluateOptions, Evaluation, Fetched, Log, Step, Tensor
from lowtide.eager.arrays import owned, storable
from lowtide.eager.export import Exported, exported
from lowtide.eager.gradients import record_gradients
from lowtide.eager.log import from_tensor, logged, read_attributes, restored, to_json
from lowtide.eager.nodes import CONSTANT, VARIABLE, Slot, output_name
from lowtide.files.npz import write_npz
from lowtide.graph.onnx.files import save_model
from lowtide.graph.onnx.sample_files import read_arrays
from lowtide.graph.onnx.tensor_info import Array, Feeds


def evaluate(
    folder: Path, output: Path, options: EvaluateOptions, inputs: Path | None
) -> Evaluation:
    """The session's next state is written last, so an error leaves none."""
    session = _StoredSession(folder, read_arrays(inputs) if inputs else {})
    names = [session.take(at, options.record) for at in range(len(session.call.steps))]
    values = session.fetch(options.fetch, output / sessions.VALUES) if options.fetch else {}
    if session.call.export:
        save_model(session.export().model, output)
    else:
        session.save(folder / sessions.NEXT)
    return Evaluation(ran=session.graph.ran, names=names, values=values)


def model_and_sample(folder: Path) -> tuple[Path, Path | None]:
    """What an optimize job on the session starts from."""
    export, sample = _StoredSession(folder, {}).export(), folder / "sample.npz"
    write_npz(export.feeds, sample, role="variable")
    return save_model(export.model, folder), sample if export.feeds else None


class _StoredSession:
    def __init__(self, folder: Path, uploaded: Feeds) -> None:
        log = Log.model_validate_json((folder / sessions.LOG).read_bytes())
        memo = folder / sessions.MEMO
        self.call = Call.model_validate_json((folder / sessions.CALL).read_bytes())
        self.graph = restored(log, read_arrays(memo) if memo.exists() else {})
        self._aliases = dict(log.aliases)
        self._uploaded = uploaded

    def take(self, at: int, record: bool) -> str:
        try:
            name = self._carry_out(self.call.steps[at], record).name
        except BadInput as error:
            raise BadInput(f"steps.{at}: {error}") from None
        if len(self.graph.nodes) > sessions.MOST_NODES:
            raise BadInput(
                f"The session would pass its limit of {sessions.MOST_NODES:,} nodes. "
                "Set variables in place of inserting the same operators on new ones."
            )
        return name

    def fetch(self, names: list[str], path: Path) -> dict[str, Fetched]:
        slots = {name: self._find(name) for name in names}
        arrays = dict(zip(slots, self.graph.evaluate([*slots.values()]), strict=True))
        write_npz(
            {name: storable(array, name) for name, array in arrays.items()}, path, role="value"
        )
        return {name: _fetched(slots[name], array) for name, array in arrays.items()}

    def export(self) -> Exported:
        return exported(self.graph, {name: self._find(name) for name in self.call.export})

    def save(self, folder: Path) -> None:
        text = logged(self.graph, self._aliases).model_dump_json().encode()
        if len(text) > sessions.MOST_LOG_BYTES:
            raise BadInput(
                f"The session's log would pass {format_bytes(sessions.MOST_LOG_BYTES)}. "
                "Send large data in constant steps, and not in attributes."
            )
        memo = self.graph.worth_keeping(sessions.MOST_STORED_BYTES)
        folder.mkdir()
        (folder / sessions.LOG).write_bytes(text)
        write_npz(memo, folder / sessions.MEMO, role="value")

    def _carry_out(self, step: Step, record: bool) -> Slot:
        if step.op == "set":
            changes = {self._find(name): self._data(name, to) for name, to in step.contents.items()}
            self.graph.assign(changes)
            return next(iter(changes))
        if step.op == "gradient":
            return self._differentiate([str(name) for name in step.inputs])
        if step.op in (CONSTANT, VARIABLE):
            insert = self.graph.constant if step.op == CONSTANT else self.graph.variable
            data = self._data(step.name or "", step.value)
            made = insert(owned(data, f"The value of {step.name}"), step.name).node
        else:
            inputs = [self._operand(each) for each in step.inputs]
            attributes = read_attributes(step.attributes)
            made = self.graph.insert(
                step.op, inputs, attributes, outputs=step.outputs, name=step.name, record=record
            )
        if step.name:
            for slot in made.outputs:
                self._add_alias(output_name(step.name, slot.position), slot)
        return made.outputs[0]

    def _differentiate(self, names: list[str]) -> Slot:
        """A later gradient by the same variable takes the name over."""
        loss, *weights = map(self._find, names)
        gradients = record_gradients(self.graph, loss, weights)
        for name, gradient in zip(names[1:], gradients, strict=True):
            self._aliases.pop(f"{name}.grad", None)
            self._add_alias(f"{name}.grad", gradient)
        return gradients[0]

    def _add_alias(self, name: str, slot: Slot) -> None:
        if self._named(name) not in (None, slot):
            raise BadInput(f"The session already has a value named {name}. Choose another name.")
        if name != slot.name:
            self._aliases[name] = slot.name

    def _data(self, name: str, given: str | Tensor | None) -> Any:
        """What a step gives the variable or constant `name`: data, or another value's slot."""
        if isinstance(given, Tensor):
            return from_tensor(given, f"The value of {name}")
        if given is not None:
            return self._find(given)
        if name not in self._uploaded:
            raise BadInput(
                f"{name} has no value. Give one, or an inputs_id with an array of that name."
            )
        return self._uploaded[name]

    def _operand(self, given: str | Tensor | None) -> Any:
        if isinstance(given, Tensor):
            return from_tensor(given, "An input")
        return None if given is None else self._find(given)

    def _named(self, name: str) -> Slot | None:
        return self.graph.slots.get(self._aliases.get(name, name))

    def _find(self, name: str) -> Slot:
        if (slot := self._named(name)) is None:
            raise BadInput(f"The session has no value {name}. Insert it, or use a name in its log.")
        return slot


def _fetched(slot: Slot, array: Array) -> Fetched:
    # An empty array of shape [10**9, 0] would still be that many lists.
    is_small = math.prod(max(size, 1) for size in array.shape) <= sessions.MOST_INLINE_ELEMENTS
    return Fetched(
        dtype=array.dtype.name,
        shape=list(array.shape),
        version=slot.node.version,
        data=to_json(array.tolist()) if is_small else None,
    )
