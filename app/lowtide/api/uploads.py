"""/v1/graphs and /v1/tensors: send a file once, and use it in many jobs."""

from fastapi import APIRouter, Request, Response

from lowtide.api.dependencies import PageCursor, PageLimit, TenantUploads
from lowtide.api.forms import GRAPH, FileField, Form
from lowtide.api.problems import problems
from lowtide.contract.jobs import Upload, UploadPage
from lowtide.store.errors import Conflict, NotFound, StorageFull, TooLarge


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
    async def upload(request: Request, response: Response, uploads: TenantUploads) -> Upload:
        """Store a file. Its id is its SHA-256, so sending it again stores nothing more."""
        stored = (await form.read(request, uploads)).files[kind]
        response.headers["Location"] = f"{request.base_url}v1/{collection}/{stored.id}"
        return stored

    @router.get("", name=f"list_{collection}")
    def page(
        uploads: TenantUploads, limit: PageLimit = 50, cursor: PageCursor = None
    ) -> UploadPage:
        """What is stored, with each file's size."""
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

    return router


graphs = _router("graphs", GRAPH)
tensors = _router("tensors", FileField("tensors", "An .npz of arrays, by name.", "sample.npz"))
