"""Runs the server under uvicorn, in one process or several."""

import copy
import gc
import logging
import os
import socket
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG
from uvicorn.supervisors import Multiprocess

from tagcast.errors import TagcastError
from tagcast.serving.access import AccessPolicy
from tagcast.workspace.paths import Workspace

_LISTEN_BACKLOG = 2048


def create_listener(address: str, port: int) -> socket.socket:
    """Return a listening TCP socket. `port` 0 takes any free port."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise TagcastError(
            f"cannot listen on {address}, port {port} ({cause}); choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(address: str, listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches `listener`, bound to `address`."""
    address = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    host = f"[{address}]" if ":" in address else address
    return f"http://{host}:{listener.getsockname()[1]}"


def run_server(
    workspace: Workspace,
    policy: AccessPolicy,
    listener: socket.socket,
    model: str,
    worker_count: int,
) -> None:
    """Serve on `listener` until SIGINT or SIGTERM."""
    create_app = partial(_create_worker_app, workspace.root, policy, model)
    if worker_count == 1:
        uvicorn.Server(_create_config(create_app, worker_count)).run([listener])
        return
    with ExitStack() as stack:
        metrics_directory = stack.enter_context(TemporaryDirectory(prefix="tagcast-metrics-"))
        rate_limit_file = stack.enter_context(NamedTemporaryFile(prefix="tagcast-rate-limits-"))
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        create_app = partial(create_app, Path(rate_limit_file.name))
        Multiprocess(_create_config(create_app, worker_count), [listener]).run()


def _create_config(create_app: partial[ASGIApp], worker_count: int) -> uvicorn.Config:
    log_config = copy.deepcopy(LOGGING_CONFIG)
    log_config["loggers"]["tagcast"] = {
        "handlers": ["default"],
        "level": logging.INFO,
        "propagate": False,
    }
    return uvicorn.Config(
        create_app,
        factory=True,
        workers=worker_count,
        ws="none",
        log_config=log_config,
        log_level=logging.WARNING,
        access_log=False,  # URLs contain authors' handles and sign-in codes.
        server_header=False,
        backlog=_LISTEN_BACKLOG,
        timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
        timeout_graceful_shutdown=10,
        timeout_worker_healthcheck=60,
    )


def _create_worker_app(
    root: Path, policy: AccessPolicy, model: str, rate_limit_file: Path | None = None
) -> ASGIApp:
    # Drafts are small, and idle threads that spin would take the cores from other workers.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # A request waits this long each time that it needs the GIL from a background thread.
    sys.setswitchinterval(0.0005)

    from tagcast.serving.app import create_app
    from tagcast.serving.server import Server

    server = Server(Workspace(root), policy, model, rate_limit_file)
    app = create_app(server)
    server.reloader.synchronize()
    # A full collection would traverse every object of every library in the middle of a request.
    gc.freeze()
    return app
