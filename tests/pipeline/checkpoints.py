"""The same graph as another export or another training run would leave it."""

import numpy as np
import onnx
from onnx import numpy_helper


class Aliases(dict):
    """New names, which sort in the reverse of the order that they are asked for in."""

    def __missing__(self, name):
        self[name] = f"<{99999 - len(self)}>"
        return self[name]


def fine_tuned(original, seed=1):
    """A copy with other float weights and other inner names, and those names by the old ones."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    interface = (value.name for value in (*model.graph.input, *model.graph.output))
    names = Aliases({name: name for name in ("", *interface)})
    _retrain(model.graph, names, np.random.default_rng(seed))
    return model, names


def _retrain(graph, names, random):
    graph.name, graph.doc_string = names[graph.name], "Trained some more."
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = names[value.name]
    tensors = list(graph.initializer)
    for node in graph.node:
        node.name, node.doc_string = names[node.name], "A node."
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _retrain(attribute.g, names, random)
            if node.op_type == "Constant" and attribute.HasField("t"):
                tensors.append(attribute.t)
    for tensor in tensors:
        if (old := numpy_helper.to_array(tensor)).dtype == np.float32:
            new = old * random.uniform(0.98, 1, old.shape) + random.uniform(0, 1e-3, old.shape)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(new, np.float32), tensor.name))


def renamed(graph):
    """A cost graph with other names throughout, and with its values listed backwards."""
    names = Aliases(x="x")

    def each(given):
        return [names[name] for name in given]

    nodes = [
        node
        | {"name": names[node["name"]]}
        | {key: each(node[key]) for key in ("inputs", "outputs", "after") if key in node}
        for node in graph["nodes"]
    ]
    values = {
        names[name]: value | ({"alias_of": names[value["alias_of"]]} if "alias_of" in value else {})
        for name, value in reversed(graph["values"].items())
    }
    interface = {key: each(graph[key]) for key in ("inputs", "outputs")}
    return graph | interface | {"nodes": nodes, "values": values}, names
