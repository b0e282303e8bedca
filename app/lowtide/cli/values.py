"""Flags whose text has a syntax of its own. The contract is imported late, to keep help quick."""

import json
from pathlib import Path


def assignments(flag: str, typed: list[str], example: str) -> dict[str, str]:
    """A name may hold `=`, as names in a graph do."""
    values: dict[str, str] = {}
    for assignment in typed:
        name, _, value = (part.strip() for part in assignment.rpartition("="))
        if not (name and value):
            raise _bad(f"{flag} {assignment} needs a name and a value: {flag} {example}.")
        if values.setdefault(name, value) != value:
            raise _bad(f"{flag} gives {name} both {values[name]} and {value}. Keep one.")
    return values


def labels(typed: list[str]) -> dict[str, str]:
    from lowtide.contract.labels import parse_label

    try:
        return dict(map(parse_label, typed))
    except ValueError as error:
        raise _bad(f"{error}.") from None


def constants(typed: list[str]) -> dict[str, object]:
    spelled = [each if "=" in each else f"{each}=null" for each in typed]
    values = {}
    for name, text in assignments("--constant", spelled, example="use_cache=true").items():
        try:
            values[name] = json.loads(text.lower())
        except (ValueError, RecursionError):
            raise _bad(
                f"--constant gives {name} the value {text}, which is not JSON. "
                "Write it as in 3, 0.5, true or '[[1, 2], [3, 4]]'."
            ) from None
    return values


def strategy_in(path: str) -> object:
    """The file is a result, or the strategy cut out of one."""
    try:
        document = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not JSON"
        raise _bad(f"Can't read {path}: {cause}. Give --strategy a result.json.") from None
    return document.get("strategy", document) if isinstance(document, dict) else document


def _bad(detail: str) -> Exception:
    from lowtide.contract.errors import BadOption

    return BadOption(detail)
