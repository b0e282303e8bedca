"""The application: every route, over one set of backends."""

import threading
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from lowtide.api import (
    artifacts,
    events,
    health,
    jobs,
    metrics,
    optimize,
    options,
    page,
    passes,
    sessions,
    uploads,
    webhooks,
)
from lowtide.api.bodies import BoundedBodies
from lowtide.api.gate import STATIC_PATH, Gate, is_public
from lowtide.api.prefix import ForwardedPrefix
from lowtide.api.problems import answer_errors_with_problems, problems
from lowtide.api.readiness import probes
from lowtide.api.recording import Recorder
from lowtide.api.watcher import Watcher
from lowtide.contract.errors import BadInput
from lowtide.contract.version import VERSION
from lowtide.store.backends import Backends
from lowtide.store.errors import Forbidden, OverLimit, Unauthorized, Unavailable

_DESCRIPTION = """\
Send a computation graph, and get the same computation back in less memory.

1. If the service has API keys, press **Authorize** and paste yours.
2. In **POST /v1/optimize**, choose a file and set `prefer` to `wait=300`.
3. In **GET /v1/jobs/{id}/artifacts/{name}**, give the reply's `id` and a name from its `artifacts`,
   such as `model.onnx`. Then press **Download file**.

The URLs under `artifacts` are for programs: they take the key too, and an address bar sends none.
Errors are RFC 9457 problem documents.
"""
_KEY_SCHEME = {"type": "http", "scheme": "bearer", "description": "From `lowtide keys create`."}
_ANY_ROUTE_PROBLEMS = problems(Unauthorized, Forbidden, BadInput, OverLimit, Unavailable)
_ROUTERS = (
    optimize.router,
    uploads.graphs,
    uploads.tensors,
    jobs.router,
    events.router,
    artifacts.router,
    sessions.router,
    options.router,
    passes.router,
    webhooks.router,
)


def create_app(backends: Backends, stop: threading.Event, *, guarded: bool = False) -> FastAPI:
    """Once `stop` is set, replies that are waiting for a job go out with the job as it stands.

    An app that starts `guarded` asks for keys whatever then becomes of the database.
    """
    app = FastAPIOffline(
        title="lowtide",
        version=VERSION,
        description=_DESCRIPTION,
        redoc_url=None,
        static_url=STATIC_PATH,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.backends, app.state.watcher = backends, Watcher(backends, stop)
    app.state.probes = probes(backends)
    answer_errors_with_problems(app)
    # A request meets these from last to first.
    app.add_middleware(ForwardedPrefix)
    app.add_middleware(BoundedBodies)
    app.add_middleware(Gate, backends, guarded)
    app.add_middleware(Recorder, backends.tallies)
    for router in _ROUTERS:
        app.include_router(router, prefix="/v1", responses=_ANY_ROUTE_PROBLEMS)
    app.include_router(health.router)
    app.include_router(metrics.router)
    app.include_router(page.router)
    _document_keys(app)
    return app


def _document_keys(app: FastAPI) -> None:
    """The gate is no dependency of any route, so FastAPI can't know what it asks for."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"key": _KEY_SCHEME}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if is_public(path) else [{"key": []}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
