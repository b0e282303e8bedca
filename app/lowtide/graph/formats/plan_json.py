"""Reads back the plan.json of a model's arena."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import MAX_TOTAL_BYTES, Buffer, BufferList
from lowtide.graph.formats.text import decoded
from lowtide.graph.layout import Layout, Place, Step
from lowtide.graph.plans import Plan

_Count = Annotated[int, Field(ge=0, le=MAX_TOTAL_BYTES)]
_FIX = "Optimize the model again, or name its model.onnx in place of the folder."


class _Placed(BaseModel):
    id: str
    lower: _Count
    upper: _Count
    size: _Count
    offset: _Count


class _Document(BaseModel):
    version: Literal[1]
    schedule: tuple[str, ...]
    buffers: list[_Placed]
    steps: tuple[Step, ...] | None = None
    values: dict[str, Place] = {}


def read_plan(path: Path) -> Plan:
    """It has no layout unless it was made for the target `arena`."""
    try:
        document = _Document.model_validate_json(decoded(path.read_bytes()))
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}. {_FIX}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "the file"
        raise BadInput(f"{path} is damaged or too new ({where}: {fault['msg']}). {_FIX}") from None
    rows = document.buffers
    return Plan(
        document.schedule,
        BufferList.of(Buffer(row.id, row.lower, row.upper, row.size) for row in rows),
        np.array([row.offset for row in rows], np.int64),
        None if document.steps is None else Layout(document.steps, document.values),
    )
