"""The module that each node came from, where the exporter's names don't tell."""

import re

import onnx_ir as ir

_SCOPES = "pkg.torch.onnx.name_scopes"
"""As in `['', 'encoder', 'encoder.layer.3', 'add_4']`: the modules around a call, then the call."""
_QUOTED = re.compile(r"'([^']*)'")


def module_paths(model: ir.Model) -> dict[str, str]:
    """By node name. The model's own module has the empty path."""
    return {
        node.name: scopes[-2]
        for node in model.graph
        if node.name and len(scopes := _QUOTED.findall(node.metadata_props.get(_SCOPES, ""))) > 1
    }
