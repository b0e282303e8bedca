"""A server's problem documents, as exceptions."""

from http import HTTPStatus

from lowtide.contract.errors import (
    BadInput,
    BadOption,
    LowtideError,
    MissingDimensions,
    Problem,
    StrategyConflict,
)

_PREFIX = "urn:lowtide:"
_BAD_INPUTS = {error.code: error for error in (BadInput, BadOption, StrategyConflict)}


class ServiceError(LowtideError):
    """A request or its job failed, and not for a bad input. `problem()` has the whole account."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._problem = problem

    def __str__(self) -> str:
        return self._problem.detail

    def problem(self) -> Problem:
        return self._problem


def error_of(problem: Problem) -> LowtideError:
    """A bad input raises what it would have raised in this process."""
    code = problem.type.removeprefix(_PREFIX)
    if code == MissingDimensions.code:
        return MissingDimensions(problem.detail, problem.dimensions or ())
    return _BAD_INPUTS[code](problem.detail) if code in _BAD_INPUTS else ServiceError(problem)


def failure(status: HTTPStatus, detail: str) -> ServiceError:
    """An error for which the server sent no problem document."""
    title = status.phrase.capitalize()
    code = "unavailable" if status == HTTPStatus.SERVICE_UNAVAILABLE else title.lower()
    kind = _PREFIX + code.replace(" ", "-")
    return ServiceError(Problem(type=kind, title=title, status=status, detail=detail))
