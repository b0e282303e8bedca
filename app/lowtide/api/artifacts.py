"""/v1/jobs/{id}/artifacts/{name}: the files that a job made."""

from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from lowtide.api.dependencies import OpenBackends, TenantJobs
from lowtide.api.problems import problems
from lowtide.store.errors import NotFound

router = APIRouter(prefix="/jobs", tags=["jobs"])

_BINARY = "application/octet-stream"
_MEDIA_TYPES = {".json": "application/json", ".csv": "text/csv", ".html": "text/html"}
_FILE = {"description": "The file.", "content": {t: {} for t in (_BINARY, *_MEDIA_TYPES.values())}}


@router.get(
    "/{id}/artifacts/{name}",
    response_class=StreamingResponse,
    responses={200: _FILE, **problems(NotFound)},
)
async def download_artifact(
    id: str, name: str, jobs: TenantJobs, backends: OpenBackends
) -> StreamingResponse:
    """One of the files that the job's `artifacts` lists, such as `model.onnx`."""
    download = await backends.blobs.get_stream(await run_in_threadpool(jobs.artifact_key, id, name))
    media_type = _MEDIA_TYPES.get(PurePosixPath(name).suffix, _BINARY)
    disposition = "inline" if media_type == "text/html" else "attachment"
    headers = {
        "Content-Length": str(download.size_bytes),
        "Content-Disposition": f'{disposition}; filename="{quote(name)}"',
        # A report shows names from the graph, so it gets an origin of its own.
        "Content-Security-Policy": "sandbox allow-scripts",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(download.chunks, headers=headers, media_type=media_type)
