"""What can go wrong in the service, apart from the graph itself."""

from lowtide.contract.errors import BadInput, LowtideError
from lowtide.store.redaction import redacted


class BadSetting(BadInput):
    """An environment variable or a flag has a value that the service can't use."""

    code = "bad-setting"
    title = "Bad setting"


class Unauthorized(LowtideError):
    """The request has no API key, or one that is unknown or revoked."""

    code = "unauthorized"
    title = "Unauthorized"
    status = 401


class Forbidden(LowtideError):
    """The key is not for this route, or there are no keys and the request is not a local one."""

    code = "forbidden"
    title = "Forbidden"
    status = 403


class NotFound(LowtideError):
    """It never existed, or it has been deleted."""

    code = "not-found"
    title = "Not found"
    status = 404


class Conflict(LowtideError):
    """The present state of a job, or of the workers, rules this out."""

    code = "conflict"
    title = "Conflict"
    status = 409


class NoGpuWorker(Conflict):
    """A job asks for a GPU, and no worker has one."""

    code = "no-gpu-worker"
    title = "No GPU worker"


class OverLimit(LowtideError):
    """The tenant is at one of its limits. Try again after `Retry-After` seconds."""

    code = "over-limit"
    title = "Too many requests"
    status = 429


class Unavailable(LowtideError):
    """The database, Redis or the blob store is not answering. Try again."""

    code = "unavailable"
    title = "Service unavailable"
    status = 503

    @classmethod
    def because(cls, part: str, variable: str, cause: BaseException) -> "Unavailable":
        reason = redacted(str(cause)).partition("\n")[0].rstrip(".")
        return cls(f"{part} is unavailable: {reason}. Check that it is up, and check {variable}.")
