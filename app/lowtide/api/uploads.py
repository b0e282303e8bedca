"""/v1/graphs and /v1/tensors: send a file once, and use it in many jobs."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from lowtide.api.dependencies import PageCursor, PageLimit, TenantUploads
from lowtide.api.forms import GRAPH, FileField, Form
from lowtide.api.problems import problems
from lowtide.contract.jobs import Upload, UploadPage
from lowtide.store.errors import Conflict, NotFound, StorageFull, TooLarge

_HOLD_NAME = "^[A-Za-z0-9._-]{1,64}$"
_HoldName = Annotated[str, Path(pattern=_HOLD_NAME, description="A random one of your own.")]
_FirstHold = Annotated[
    str | None,
    Query(
        pattern=_HOLD_NAME,
        description="Holds the file under this name, and lets it go with its last job or hold.",
    ),
]


def _router(collection: str, file: FileField) -> APIRouter:
    router = APIRouter(prefix=f"/{collection}", tags=[collection])
    kind, form = file.kind, Form({file.kind: file})

    @router.post(
        "",
        name=f"upload_{kind}",
        status_code=201,
        responses=problems(TooLarge, StorageFull),
        openapi_extra=form.openapi(),
    )
    async def upload(
        request: Request, response: Response, uploads: TenantUploads, hold: _FirstHold = None
    ) -> Upload:
        """Store a file. Its id is its SHA-256, so sending it again stores nothing more.

        Without `hold` it is `kept`: deleting its jobs leaves it there for more.
        """
        stored = (await form.read(request, uploads, hold)).files[kind]
        response.headers["Location"] = f"{request.base_url}v1/{collection}/{stored.id}"
        return stored

    @router.get("", name=f"list_{collection}")
    def page(
        uploads: TenantUploads, limit: PageLimit = 50, cursor: PageCursor = None
    ) -> UploadPage:
        """What is stored, with each file's size and what uses it."""
        return uploads.page(kind, limit, cursor)

    @router.get("/{id}", name=f"get_{kind}", responses=problems(NotFound))
    def get(id: str, uploads: TenantUploads) -> Upload:
        """Look a file up by its SHA-256, to learn whether it needs sending."""
        return uploads.look_up(kind, id)

    @router.delete(
        "/{id}", name=f"delete_{kind}", status_code=204, responses=problems(NotFound, Conflict)
    )
    def delete(id: str, uploads: TenantUploads) -> None:
        """Remove a file that no queued or running job needs. Finished jobs keep their results."""
        uploads.delete(kind, id)

    @router.put("/{id}/holds/{name}", name=f"hold_{kind}", responses=problems(NotFound))
    def hold(id: str, name: _HoldName, uploads: TenantUploads) -> Upload:
        """Keep a file for the next hour, whatever becomes of its jobs. Repeat this to renew it."""
        return uploads.hold(kind, id, name)

    @router.delete(
        "/{id}/holds/{name}", name=f"release_{kind}", status_code=204, responses=problems(NotFound)
    )
    def release(id: str, name: _HoldName, uploads: TenantUploads) -> None:
        """End a hold. The file goes too, unless it is `kept`, or has a job or another hold."""
        uploads.release(kind, id, name)

    return router


graphs = _router("graphs", GRAPH)
tensors = _router("tensors", FileField("tensors", "An .npz of arrays, by name.", "sample.npz"))
