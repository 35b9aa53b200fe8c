"""The server's latency and throughput, with the load generator on the same cores.

    python benchmarks/serving.py WORKSPACE [PART…] [--workers N] [--seconds N]

The workspace is copied, and never changed. The parts, all by default, and their targets:

    cold       `tagcast suggest` in a new process: 2 s
    load       p99 of 5 ms for one client, and 1,000 requests a second for 32, beside a bare route
    posts      `POST /v1/posts`, until the post is stored and observed
    switching  no failed request through a promotion and a rollback, with 32 clients
    pages      each dashboard page within 300 ms, with the store filled to a million posts

The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil
import uvloop

from tagcast.ingestion.synthetic import Community
from tagcast.models.batch import filter_tagged_originals
from tagcast.releases.decision_log import create_next_decision
from tagcast.services.ingest import create_ingestor
from tagcast.serving.access import get_admin_token
from tagcast.serving.dashboard.rendering import PAGE_TITLES
from tagcast.text.hashtags import split_post
from tagcast.workspace.paths import Workspace

HOST = "127.0.0.1"
TAGCAST = [sys.executable, "-m", "tagcast"]
DRAFT_COUNT = 10_000
CLIENT_COUNT = 32
STORED_POST_COUNT = 1_000_000
BARE_SERVER = """
import sys, fastapi, uvicorn
from tagcast.serving.schemas import SuggestRequest
app = fastapi.FastAPI()
@app.get("/readyz")
async def ready(): pass
@app.post("/v1/suggest")
async def suggest(draft: SuggestRequest): return {"suggestions": [], "release": 0}
uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
"""


@dataclass
class ServerProcess:
    """A server process and its client."""

    port: int
    process: psutil.Process
    http: httpx.Client

    def get_cpu_seconds(self) -> float:
        processes = [self.process, *self.process.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes)


@dataclass
class LoadResult:
    """The result of `generate_load`. Times are in seconds."""

    latencies: list[float] = field(default_factory=list)
    releases: Counter[int] = field(default_factory=Counter)
    failure_count: int = 0
    elapsed: float = 0
    cpu: float = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.elapsed

    def get_latency_ms(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    def __str__(self) -> str:
        median, p99, worst = map(self.get_latency_ms, (50, 99, 100))
        return (
            f"{self.rate:6,.0f}/s  median {median:.2f} ms, p99 {p99:.2f}, worst {worst:.0f}; "
            f"server CPU {1000 * self.cpu / len(self.latencies):.2f} ms each; "
            f"{self.failure_count} failed"
        )


@contextmanager
def start_server(*command: object) -> Iterator[ServerProcess]:
    """Run `command` with a free `--port`, and yield once it is ready."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    with (
        psutil.Popen([*map(str, command), "--port", str(port)], stderr=subprocess.DEVNULL) as child,
        httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False, timeout=600) as http,
    ):
        try:
            while child.poll() is None:
                with suppress(httpx.ConnectError):
                    http.get("/readyz").raise_for_status()
                    break
                time.sleep(0.1)
            else:
                sys.exit("the server did not start")
            yield ServerProcess(port, child, http)
        finally:
            child.terminate()


def generate_load(
    server: ServerProcess, drafts: list[dict], client_count: int, is_done: Callable[[], bool]
) -> LoadResult:
    """Run `client_count` closed-loop clients, which send `drafts`, until `is_done` returns true."""
    head = b"POST /v1/suggest HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    bodies = (json.dumps(draft).encode() for draft in drafts)
    requests = cycle([b"%scontent-length: %d\r\n\r\n%s" % (head, len(b), b) for b in bodies])
    load = LoadResult()

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection(HOST, server.port)
        while not is_done():
            sent = time.perf_counter()
            writer.write(next(requests))
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
            load.latencies.append(time.perf_counter() - sent)
            if headers.startswith(b"HTTP/1.1 200"):
                load.releases[json.loads(body)["release"]] += 1
            else:
                load.failure_count += 1
        writer.close()

    async def run_clients() -> None:
        await asyncio.gather(*(run_client() for _ in range(client_count)))

    start, cpu = time.perf_counter(), server.get_cpu_seconds()
    uvloop.run(run_clients())
    load.elapsed, load.cpu = time.perf_counter() - start, server.get_cpu_seconds() - cpu
    return load


def create_timer(seconds: float) -> Callable[[], bool]:
    """Return a function that says whether `seconds` have passed."""
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


class Benchmark:
    """Measures each part for about `seconds`, and lists the missed targets."""

    def __init__(self, workspace: Workspace, workers: int, seconds: float) -> None:
        self.workspace, self.workers, self.seconds = workspace, workers, seconds
        self.missed: list[str] = []
        posts = filter_tagged_originals(workspace.get_store().read_posts(tagged=True)).tail(
            DRAFT_COUNT
        )
        self.newest = posts["created_at"][-1].isoformat()
        rows = posts.sample(fraction=1, shuffle=True, seed=0).select("text", "user").rows()
        self.drafts = [
            {"text": split_post(text)[0], "user": user, "at": self.newest} for text, user in rows
        ]

    def measure_cold_start(self) -> None:
        seconds = []
        for draft in self.drafts[:6]:
            start = time.perf_counter()
            self._run_command("suggest", f"--user={draft['user']}", f" {draft['text']}")
            seconds.append(time.perf_counter() - start)
        median = np.median(seconds[1:])  # the first may compile
        self._report("tagcast suggest", f"{median:.2f} s", median <= 2)

    def measure_load(self) -> None:
        with start_server(sys.executable, "-c", BARE_SERVER) as server:
            bare_one, bare_many = self._measure_one_and_many_clients(server, self.seconds / 3)
        self._report("bare route, 1 client", bare_one)
        self._report(f"bare route, {CLIENT_COUNT} clients", bare_many)
        with self._start_tagcast() as server:
            one, many = self._measure_one_and_many_clients(server, self.seconds)
            prefix_drafts = [
                draft | {"prefix": "ca"[: 1 + n % 2]} for n, draft in enumerate(self.drafts)
            ]
            prefix_load = generate_load(server, prefix_drafts, 1, create_timer(self.seconds / 3))
            start = time.perf_counter()
            batch = {"drafts": self.drafts[:1000]}
            server.http.post("/v1/suggest/batch", json=batch).raise_for_status()
            batch_seconds = time.perf_counter() - start
        self._report("1 client", one, one.get_latency_ms(99) <= 5 and not one.failure_count)
        self._report("1 client, with a prefix", prefix_load)
        self._report(f"{CLIENT_COUNT} clients", many, many.rate >= 1000 and not many.failure_count)
        self._report("  of the bare route's rate", f"{many.rate / bare_many.rate:.2f}")
        self._report("a batch of 1,000", f"{1000 * batch_seconds:.0f} ms")

    def measure_posts(self) -> None:
        if self.workspace.get_store().is_demo():
            return self._report("posts", "skipped: a demo takes none")
        with self._start_tagcast() as server:
            server.http.headers["Authorization"] = f"Bearer {get_admin_token(self.workspace)}"
            rows = [
                {"id": f"sent-{n}", "user": draft["user"], "created_at": self.newest}
                | {"text": f"{draft['text']} #Sent{n % 50}"}
                for n, draft in enumerate(self.drafts[:1100])
            ]
            seconds = [_time_request(server.http.post, "/v1/posts", json=row) for row in rows[:100]]
            self._report("one post", f"median {1000 * np.median(seconds):.0f} ms")
            batch_seconds = _time_request(server.http.post, "/v1/posts", json=rows[100:])
            return self._report("1,000 posts at once", f"{1000 * batch_seconds:.0f} ms")

    def measure_switching(self) -> None:
        # The gate skips a candidate that is the champion already, so the champion gets another id.
        log = self.workspace.get_decision_log()
        old = log.get_champion().model_copy(update={"run_id": "benchmark"})
        log.append(
            create_next_decision(log.get_latest(), "refreshed", "for a benchmark", champion=old)
        )
        with self._start_tagcast() as server:
            for command in (["promote", "--force", "--reason=a benchmark"], ["rollback"]):
                before = log.get_champion().version
                load = self._generate_load_during(server, command)
                versions = {before, log.get_champion().version}
                is_met = (
                    not load.failure_count and len(versions) == 2 and versions == set(load.releases)
                )
                self._report(f"through {command[0]}", f"{load}; {dict(load.releases)}", is_met)

    def measure_pages(self) -> None:
        self._fill_store()
        with self._start_tagcast() as server:
            for path, name in PAGE_TITLES.items():
                seconds = [_time_request(server.http.get, path) for _ in range(8)]
                measurements = (
                    f"median {1000 * np.median(seconds):.0f} ms, worst {1000 * max(seconds):.0f}"
                )
                self._report(f"page {name}", measurements, max(seconds) <= 0.3)

    def _measure_one_and_many_clients(
        self, server: ServerProcess, seconds: float
    ) -> tuple[LoadResult, LoadResult]:
        generate_load(server, self.drafts[::-1], CLIENT_COUNT, create_timer(1))
        one, many = (
            generate_load(server, self.drafts, n, create_timer(seconds)) for n in (1, CLIENT_COUNT)
        )
        return one, many

    def _generate_load_during(self, server: ServerProcess, command: list[str]) -> LoadResult:
        arguments = [*TAGCAST, *command, f"--workspace={self.workspace.root}"]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as change:
            has_timer_expired = create_timer(3600)

            def is_done() -> bool:
                nonlocal has_timer_expired
                if change.returncode is None and change.poll() is not None:
                    has_timer_expired = create_timer(5)
                return has_timer_expired()

            return generate_load(server, self.drafts, CLIENT_COUNT, is_done)

    def _fill_store(self) -> None:
        """Add twelve weeks of posts, the range of the volume chart. A tenth have tags."""
        store, ingestor = self.workspace.get_store(), create_ingestor(self.workspace)
        missing = max(STORED_POST_COUNT - store.get_counts().posts, 12)
        posts = Community(missing // 12 + 1, authors=20_000, themes=20_000).generate_posts(52, 63)
        untagged = pl.col("text").str.replace_all("#", "")
        text = pl.when(pl.int_range(pl.len()) % 10 == 0).then("text").otherwise(untagged)
        batch = ingestor.ingest_chunks(
            [posts.with_columns(text=text)], "generated", demo=store.is_demo()
        )
        if batch.held:
            ingestor.accept_batch(batch.id)
        self._report("stored posts", f"{store.get_counts().posts:,}")

    @contextmanager
    def _start_tagcast(self) -> Iterator[ServerProcess]:
        options = f"--workers={self.workers}", f"--workspace={self.workspace.root}"
        with start_server(*TAGCAST, "serve", *options) as server:
            yield server

    def _run_command(self, *arguments: str) -> None:
        command = [*TAGCAST, *arguments, f"--workspace={self.workspace.root}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def _report(self, name: str, measurements: object, is_met: bool = True) -> None:
        print(f"{name:<28}{measurements}{'' if is_met else '  MISSED'}", flush=True)
        if not is_met:
            self.missed.append(name)


def _time_request(
    send: Callable[..., httpx.Response], *arguments: object, **options: object
) -> float:
    return send(*arguments, **options).raise_for_status().elapsed.total_seconds()


def main() -> None:
    parts = {
        "cold": Benchmark.measure_cold_start,
        "load": Benchmark.measure_load,
        "switching": Benchmark.measure_switching,
        "posts": Benchmark.measure_posts,
        "pages": Benchmark.measure_pages,
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=9)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    original = Workspace.open(arguments.workspace)
    if not original.keeps_own_state:
        parser.error("unset the variables that name a database, an artifact root or MLflow")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as directory:
        copy = Workspace(shutil.copytree(original.root, Path(directory, "workspace")))
        benchmark = Benchmark(copy, arguments.workers, arguments.seconds)
        for part, measure_part in parts.items():
            if part in (arguments.parts or parts):
                measure_part(benchmark)
    sys.exit(f"missed: {', '.join(benchmark.missed)}" if benchmark.missed else 0)


if __name__ == "__main__":
    main()
