"""The plan that a run follows: its folder's if that fits, and otherwise one made on the spot."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lowtide.contract.errors import BadInput
from lowtide.graph.layout import Layout
from lowtide.graph.onnx.arena.replay import replay
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.liveness import FlowGraph
from lowtide.graph.onnx.operators import constant_values
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.sizes import check_shapes
from lowtide.graph.onnx.structure import graphs_within, name_of, real_inputs, results_of
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.plans import InvalidPlan, Plan, read_plan, validate
from lowtide.runtime.executor import plannable, planned

_OTHER_SIZES = (
    "plan.json is for other sizes than those of these inputs, so the arena was planned afresh."
)
_FOLDED_DEFAULT = (
    "plan.json takes an input's default for a constant, so the arena was planned afresh."
)


@dataclass(frozen=True)
class Ready:
    model: OnnxModel
    env: ShapeEnv
    plan: Plan
    warnings: tuple[str, ...] = ()


def plan_for(model: OnnxModel, inputs: Mapping[str, TensorInfo], graph: Path) -> Ready:
    """`graph` is where the model came from. No default that the model has will be overridden."""
    path, warnings = graph / "plan.json", []
    if graph.is_dir() and path.exists() and (layout := (plan := read_plan(path)).layout):
        check_shapes(env := infer_shapes(model.ir, inputs))
        if _folds_an_input(layout, model):
            warnings.append(_FOLDED_DEFAULT)
        elif _has_sizes(layout, env):
            try:
                _check(model, env, plan, layout)
            except (InvalidPlan, LookupError) as error:
                raise BadInput(
                    f"{path} does not fit the model beside it. {error} Optimize the model again, "
                    "or name its model.onnx in place of the folder."
                ) from None
            return Ready(model, env, plan)
        else:
            warnings.append(_OTHER_SIZES)
    model = plannable(model)
    model.ir.graph.inputs[:] = real_inputs(model.ir)  # So what follows from defaults is made once.
    check_shapes(env := infer_shapes(model.ir, inputs))
    return Ready(model, env, planned(model, env), tuple(warnings))


def _folds_an_input(layout: Layout, model: OnnxModel) -> bool:
    """Such a plan has no steps for what follows from that input."""
    places = (layout.values.get(name_of(value)) for value in model.ir.graph.inputs)
    return any(place.storage == "constant" for place in places if place)


def _has_sizes(layout: Layout, env: ShapeEnv) -> bool:
    places = ((layout.values.get(name_of(value)), info) for value, info in env.items())
    return all(place.size in (None, info.nbytes) for place, info in places if place)


def _check(model: OnnxModel, env: ShapeEnv, plan: Plan, layout: Layout) -> None:
    """A plan with sizes that only its sample's run could tell can't be replayed without one."""
    validate(plan, alignment=1)
    nodes = [node for graph in graphs_within(model.ir.graph) for node in graph]
    made = [value for node in nodes for value in results_of(node)]
    if any(name_of(value) not in layout.values for value in made):
        raise InvalidPlan("It is of a model with other values.")
    buffers = {None, *plan.buffers.ids}
    for name, place in layout.values.items():
        lacks_source = place.sharing == "in_place" and place.source not in layout.values
        if lacks_source or place.buffer not in buffers:
            raise InvalidPlan(f"The value {name!r} lies in bytes that the plan does not have.")
    if all(value in env or layout.values[name_of(value)].storage != "arena" for value in made):
        replay(model.ir, env, plan)
        return
    steps = FlowGraph(model.ir.graph, env, constant_values(model.ir)).steps
    if Counter(step.node.name for step in steps) != Counter(step.node for step in layout.steps):
        raise InvalidPlan("It is of a model with other nodes.")
