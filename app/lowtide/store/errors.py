"""What can go wrong in the service, apart from the graph itself."""

from lowtide.contract.errors import BadInput, LowtideError
from lowtide.contract.quantities import format_bytes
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


class KeyReused(BadInput):
    """The `Idempotency-Key` belongs to another request."""

    code = "idempotency-key-reused"
    title = "Idempotency key reused"


class TooLarge(BadInput):
    """The body is over the limit on one file or on one JSON document."""

    code = "too-large"
    title = "Upload too large"
    status = 413

    @classmethod
    def over(cls, most_bytes: int) -> "TooLarge":
        return cls(
            f"The upload is larger than the limit of {format_bytes(most_bytes)}. "
            "The service's operator can raise LOWTIDE_MAX_UPLOAD_SIZE."
        )


class StorageFull(BadInput):
    """The tenant stores as much as it may."""

    code = "storage-full"
    title = "Storage full"
    status = 413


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
