"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import httpx
from fastapi import FastAPI

from api.access import Guard, from_within
from api.context import Context
from api.keyring import Keyring
from api.openapi import DESCRIPTION, EXAMPLE_YAML, document_access
from api.replies import handle_errors
from api.routes import cost, explanations, health, lists, live, monitoring, objects, page, requests, sandboxes
from api.watching import SandboxWatch

# Routes are tried in order, so those of a request come first.
ROUTES = (requests, live, lists, objects, sandboxes, cost, explanations, monitoring, health, page)


def create_app(context: Context) -> FastAPI:
    app = FastAPI(
        title="Podstow",
        version=version("podstow"),
        description=DESCRIPTION,
        docs_url=None,  # FastAPI's own pages load their code from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
    )
    app.state.context = context
    app.state.sandbox_watch = SandboxWatch(context)
    app.state.keyring = Keyring(context.runtime.database)
    app.add_middleware(Guard, keyring=app.state.keyring)
    handle_errors(app)
    for routes in ROUTES:
        app.include_router(routes.router)
    document_access(app)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with app.state.keyring.kept_fresh():
        await _warm_up(app)
        yield


async def _warm_up(app: FastAPI) -> None:
    """Routes, validators and connections are all made on first use, which would fall on a user's request."""
    context: Context = app.state.context
    transport = httpx.ASGITransport(from_within(app))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        await client.post("/v1/clusters/warm-up/requests?dry_run=true", content=EXAMPLE_YAML)
        await client.get("/v1/requests/warm-up")
        await client.get("/healthz")
    await context.quick.run(lambda: context.runtime.queues.sweep("decide"))
