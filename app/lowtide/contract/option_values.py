"""The values that options take. Each is brought to one spelling, whichever was typed."""

from math import inf
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from lowtide.contract.limits import MOST_RANK
from lowtide.contract.passes import PASSES
from lowtide.contract.quantities import (
    MOST_BYTES,
    parse_bytes,
    parse_count,
    parse_range,
    parse_shape,
    parse_share,
)
from lowtide.contract.results import Strategy
from lowtide.contract.slices import parse_slice
from lowtide.contract.wording import suggestion

_MOST_SIZE = 1 << 40


def _budget(given: object) -> int | str:
    """One spelling for each budget, so that equal requests have equal cache keys."""
    if (share := parse_share(str(given))) and share.fraction > 0:
        return str(share)
    if (size := parse_bytes(str(given))) and size <= MOST_BYTES:
        return size
    raise ValueError(
        f"{given!r} is no budget. Give a positive size (512MiB, 2 GB, 1048576) "
        "or a share of the baseline (50%)"
    )


def _overhead(given: object) -> str:
    if share := parse_share("0%" if str(given) in ("0", "0.0") else str(given)):
        return str(share)
    raise ValueError(f"{given!r} is no percentage. Write it with its sign, as in 10%")


def typed_bytes(given: object) -> int:
    if (size := parse_bytes(str(given))) is not None and size <= MOST_BYTES:
        return size
    raise ValueError(f"{given!r} is no size. Write it as in 64KiB, 2 MB or 1048576")


def typed_count(given: object) -> object:
    return parse_count(given) if isinstance(given, str) else given


def _dimension(given: object) -> int | str:
    """A size, or a range as text. A pair gives a range's two ends."""
    if isinstance(given, range) and given.step == 1:
        given = given.start, given.stop - 1
    ends = given if isinstance(given, list | tuple) and len(given) == 2 else [given]
    sizes = parse_range("..".join(map(str, ends)))
    if sizes.low < 0 or sizes.high > _MOST_SIZE:
        raise ValueError(f"{sizes} is out of bounds. A size is from 0 to {_MOST_SIZE:,}")
    return str(sizes) if sizes.varies else sizes.high


def _shape(given: object) -> object:
    return parse_shape(given) if isinstance(given, str) else given


def _constant(given: Any) -> object:
    given = given.tolist() if hasattr(given, "tolist") else given
    level = [] if given is None else [given]
    for _ in range(MOST_RANK):
        if not all(isinstance(each, list | tuple) for each in level):
            break
        if len({len(each) for each in level}) > 1:
            raise ValueError("its lists differ in length. Give the rows of one array")
        level = [item for each in level for item in each]
    if not all(isinstance(each, int | float) and -inf < each < inf for each in level):
        raise ValueError("it must be a finite number, true, false, a nested list of them, or null")
    return given


def _pass_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in PASSES:
            raise ValueError(f"there is no pass {name!r}. {suggestion(name, PASSES)}")
    return tuple(name for name in PASSES if name in names)


def _strategy(given: Strategy) -> Strategy:
    _pass_names((*given.applied, *(each.name for each in given.disabled)))
    return given


def _slices(texts: tuple[str, ...]) -> tuple[str, ...]:
    by_output: dict[str, str] = {}
    for each in map(parse_slice, texts):
        if by_output.setdefault(each.output, str(each)) != str(each):
            raise ValueError(
                f"{by_output[each.output]} and {each} are of one output. Give it one slice, with "
                "an index for each axis"
            )
    return tuple(by_output.values())


def _one_or_more(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _as_list(given: object) -> object:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


Budget = Annotated[int | str, BeforeValidator(_budget)]
Overhead = Annotated[str, BeforeValidator(_overhead)]
KnownStrategy = Annotated[Strategy, AfterValidator(_strategy)]
Size = Annotated[int, Field(ge=0, le=_MOST_SIZE), BeforeValidator(typed_count)]
Dimension = Annotated[int | str, BeforeValidator(_dimension)]
Shape = Annotated[tuple[Size, ...], Field(max_length=MOST_RANK), BeforeValidator(_shape)]
Threshold = Annotated[int, BeforeValidator(typed_bytes, json_schema_input_type=int | str)]
Constant = Annotated[bool | int | float | list[Any] | None, BeforeValidator(_constant)]
Slices = Annotated[tuple[str, ...], BeforeValidator(_one_or_more), AfterValidator(_slices)]
PassNames = Annotated[tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_pass_names)]
