"""Assembles the API, the dashboard and the middleware into an ASGI application."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware

from tagcast.errors import TagcastError
from tagcast.limits import MAX_BODY_BYTES
from tagcast.serving.api import health, posts, suggestions, tag_rules
from tagcast.serving.dashboard.routes import add_dashboard
from tagcast.serving.error_responses import create_error_response
from tagcast.serving.middleware import AccessMiddleware
from tagcast.serving.server import Server


def create_app(server: Server) -> FastAPI:
    """Return the application of one worker. Its lifespan runs the server's background threads."""

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        with server.running():
            yield

    routers = (suggestions.router, posts.router, tag_rules.router, health.router)
    app = FastAPI(
        title="tagcast",
        summary="Hashtag suggestions for a draft post, for its author, now.",
        version=version("tagcast"),
        lifespan=run_lifespan,
        max_body_size=MAX_BODY_BYTES,
        routes=[route for router in routers for route in router.routes],
        docs_url=None,  # FastAPI's own page loads its files from a CDN.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={TagcastError: _handle_error, RequestValidationError: _handle_error},
    )
    app.state.server = server
    app.add_middleware(AccessMiddleware, server=server)
    if server.policy.allowed_origins:
        # Outermost, so that a preflight request needs no token and a page can read refusals.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=server.policy.allowed_origins,
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["Authorization"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )
    add_dashboard(app)
    _complete_openapi_description(app.openapi())
    return app


def _complete_openapi_description(description: dict[str, Any]) -> None:
    """Add the security scheme, and key each schema by its pinned title, not its class name."""
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schemas = description["components"]["schemas"]
    titles = {name: schema["title"] for name, schema in schemas.items()}
    description["components"]["schemas"] = {titles[name]: schemas[name] for name in schemas}
    text = re.sub(
        r"(?<=#/components/schemas/)[\w-]+", lambda name: titles[name[0]], json.dumps(description)
    )
    description.update(json.loads(text))


async def _handle_error(request: Request, error: Exception) -> Response:
    return create_error_response(request, error)
