"""Helpers for tests that start services."""

import socket
import time
from contextlib import ExitStack, suppress

import psutil

# Only a failing test waits this long.
TIMEOUT_SECONDS = 900


def wait_until(condition, description, interval_seconds=1):
    """Return the first truthy result of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(interval_seconds)
    return result


def find_free_ports(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def get_listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    addresses.add(tuple(connection.laddr))
    return addresses


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
