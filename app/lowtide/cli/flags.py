"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def flag(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print only JSON, errors included.")]
Server = Annotated[
    str | None,
    flag("--server", "URL", "Do the work on this server. Its key goes in LOWTIDE_API_KEY."),
]

Graph = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="An ONNX model, a cost graph (JSON) or a buffer list (CSV); gzip and zip are fine.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="The folder for the artifacts."),
]
Inputs = Annotated[
    Path | None, flag("--inputs", "X.npz", "Sample inputs. Without them, some are generated.")
]

Model = Annotated[
    Path,
    typer.Argument(
        metavar="FILE_OR_DIR",
        help="An ONNX model, or a folder that `optimize` wrote, whose plan is then followed.",
    ),
]
RunInputs = Annotated[Path | None, flag("--inputs", "X.npz", "An array for each input, by name.")]
RunOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="Y.npz", help="The file for the outputs.")
]
