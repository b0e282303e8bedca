"""The application: every route, over one set of backends."""

import threading

from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from lowtide.api import artifacts, events, health, jobs, optimize, passes, sessions, uploads
from lowtide.api.problems import answer_errors_with_problems, problems
from lowtide.contract.errors import BadInput
from lowtide.contract.version import VERSION
from lowtide.store.backends import Backends
from lowtide.store.errors import Unavailable

_DESCRIPTION = """\
Send a computation graph, and get the same computation back in less memory.

Start with **POST /v1/optimize**: choose a file, set `prefer` to `wait=300`, and follow the links
under `artifacts` in the reply. Errors are RFC 9457 problem documents.
"""
_ROUTERS = (
    optimize.router,
    uploads.graphs,
    uploads.tensors,
    jobs.router,
    events.router,
    artifacts.router,
    sessions.router,
    passes.router,
)


def create_app(backends: Backends, stop: threading.Event) -> FastAPI:
    """Once `stop` is set, replies that are waiting for a job go out with the job as it stands."""
    app = FastAPIOffline(
        title="lowtide",
        version=VERSION,
        description=_DESCRIPTION,
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.backends, app.state.stop = backends, stop
    answer_errors_with_problems(app)
    for router in _ROUTERS:
        app.include_router(router, prefix="/v1", responses=problems(BadInput, Unavailable))
    app.include_router(health.router)
    app.add_api_route("/", _home, include_in_schema=False)
    return app


async def _home(request: Request) -> RedirectResponse:
    return RedirectResponse(f"{request.base_url}docs")
