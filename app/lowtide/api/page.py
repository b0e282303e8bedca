"""/ and /web/{name}: the web page, which is the files in the folder `web`."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from fastapi import APIRouter, HTTPException, Request, Response

from lowtide.api.gate import PAGE_FILES_PATH
from lowtide.contract.options import Options

router = APIRouter(include_in_schema=False)

# Not left to `mimetypes`: a system's own table may call a script text/plain, which stops a module.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".onnx": "application/octet-stream",
    ".svg": "image/svg+xml",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)
# A report's scripts are inline. They run in an opaque origin, away from the key, with no network.
_FRAME_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'; base-uri 'none'; "
    "form-action 'none'"
)


def _option_defaults() -> bytes:
    """A job lists every option. With these, the page can tell which ones were chosen."""
    return f"export default {Options().model_dump_json()};\n".encode()


_FILES: Mapping[str, Callable[[], bytes]] = {
    path.name: path.read_bytes
    for path in Path(__file__).with_name("web").iterdir()
    if path.suffix in _MEDIA_TYPES
} | {"option-defaults.js": _option_defaults}


@router.api_route("/", methods=["GET", "HEAD"])
def page(request: Request) -> Response:
    return page_file("index.html", request)


@router.api_route(PAGE_FILES_PATH + "/{name}", methods=["GET", "HEAD"])
def page_file(name: str, request: Request) -> Response:
    """Browsers revalidate each time, so that an upgrade never mixes old modules with new."""
    if name not in _FILES:
        raise HTTPException(404)
    content = _FILES[name]()
    headers = {
        "Cache-Control": "no-cache",
        "Content-Security-Policy": _FRAME_POLICY if name == "frame.html" else _PAGE_POLICY,
        "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"',
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[PurePosixPath(name).suffix])
