"""The most that lowtide reads. docs/operations.md states each; sessions have their own."""

import math
from collections.abc import Sequence

from lowtide.contract.errors import BadInput

MOST_JSON_BODY_BYTES = 4 << 20
MOST_FORM_FIELD_BYTES = 1 << 20
MOST_JSON_NESTING = 64

MOST_UNPACKED_BYTES = 64 << 30
MOST_GUNZIPPED_MODEL_BYTES = 2 << 30
"""Nothing refers to a file inside gzip, so a model in it is one protobuf message."""
MOST_ZIP_ENTRIES = 20_000
MOST_ZIP_PATH_PARTS = 64
MOST_ARCHIVE_NESTING = 3
MOST_TEXT_BYTES = 256 << 20

MOST_NODES = 2_000_000
"""Of a cost graph or a model, with its bodies and each call's nodes. Also a buffer list's rows."""
MOST_GRAPH_NESTING = 24
"""Of bodies in bodies, and of local functions calling one another."""

MOST_RANK = 32
MOST_ELEMENTS = 1 << 48
MOST_SAMPLE_BYTES = 8 << 30


def check_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise BadInput(
            f"The graph has more than the limit of {MOST_NODES:,} nodes, counting those in "
            "subgraphs and in each call of a function. Optimize it in parts."
        )


def check_shape(shape: Sequence[int], subject: str) -> None:
    if len(shape) > MOST_RANK:
        raise BadInput(
            f"{subject} has {len(shape):,} dimensions, and the limit is {MOST_RANK}. "
            "Merge some of them."
        )
    if extent(shape) > MOST_ELEMENTS:
        raise BadInput(
            f"{subject} at {list(shape)} is more than any machine holds: the limit is "
            f"{MOST_ELEMENTS:,} elements. Give smaller sizes."
        )


def extent(shape: Sequence[int]) -> int:
    """The elements, with empty axes left out: an empty array still has strides and indices."""
    return math.prod(filter(None, shape))
