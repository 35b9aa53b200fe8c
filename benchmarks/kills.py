"""Kills ingest, each stage, promotion and rollback at seeded points, and checks the result.

    python -m benchmarks.kills [KILL_COUNT] [SEED]

A point is a command's nth write to a file or a database, so load does not move it. SIGKILL comes
just before that write or a moment into it. Then production must answer as it did before the
command or after it, no stored post may be lost, a repetition must succeed, and MLflow's
aliases must agree with the log. The first failure stops the run.
"""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tagcast.pipeline import runner, stages
from tagcast.workspace.paths import Workspace
from tests import workspaces

# The order in which commands are killed. The kills of `repro` cycle through the stages.
COMMAND_CYCLE = ("ingest", "repro", "promote", "rollback", "repro", "promote", "repro", "repro")
_WRITE_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.link"}

_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(
    [
        "torch._dynamo",
        "great_expectations",
        "dvc.repo",
        "mlflow.pyfunc",
        "mlflow.store.tracking.sqlalchemy_store",
        "numba",
        "polars",
    ]
)


class KillPoint(NamedTuple):
    """The index of a write, and the time from its start to SIGKILL."""

    write_index: int
    delay_seconds: float


class WorkspaceState(NamedTuple):
    """What must be equal after an interrupted and an uninterrupted command."""

    post_count: int
    suggestions: list
    output_hashes: list[str]


class ReferenceRun(NamedTuple):
    """An uninterrupted command: its initial workspace, its writes and its effect."""

    start: Workspace
    writes: list[str]  # for each, the command or stage that made it
    before: WorkspaceState
    after: WorkspaceState


def run_command(name: str, workspace: Workspace) -> None:
    if name == "repro":
        runner.run_pipeline(workspace)
        return
    arguments = {
        "ingest": [workspace.root / "posts.parquet"],
        "promote": ["--force", "--reason", "too few posts for the gate"],
        "rollback": ["--to", 1],
    }
    workspaces.run_cli(workspace, name, *arguments[name])


def run_until_killed(name: str, root: Path, point: KillPoint | None) -> None:
    """Run a command and send SIGKILL to this process at `point`; if None, list the writes."""
    writes, phase, timers, execute = [], [name], [], stages.execute_stage

    def on_write(*_: object) -> None:
        if point and len(writes) == point.write_index:
            timers.append(
                threading.Timer(point.delay_seconds, os.kill, (os.getpid(), signal.SIGKILL))
            )
            timers[0].start()
            timers[0].join(None if point.delay_seconds == 0 else 0)
        writes.append(phase[-1])

    def on_audit_event(event: str, arguments: tuple) -> None:
        is_write = event in _WRITE_EVENTS or (event == "open" and arguments[2] & os.O_CREAT)
        if is_write and str(arguments[0]).startswith(str(root)):
            on_write()

    def on_statement(_connection: object, _cursor: object, sql: str, *_: object) -> None:
        if sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE")):
            on_write()

    def execute_tracked_stage(stage_name: str, directory: Path) -> None:
        phase.append(stage_name)
        execute(stage_name, directory)

    stages.execute_stage = execute_tracked_stage
    sys.addaudithook(on_audit_event)
    sa.event.listen(sa.Engine, "before_cursor_execute", on_statement)
    sa.event.listen(sa.Engine, "commit", on_write)
    with Path(os.devnull).open("w") as null_stream, redirect_stderr(null_stream):
        run_command(name, Workspace.open(root))
    for timer in timers:
        timer.join()
    root.with_name("writes.txt").write_text(" ".join(writes))


def run_in_subprocess(
    name: str, workspace: Workspace, point: KillPoint | None = None
) -> int | None:
    workspace.close()
    process = _PROCESS_CONTEXT.Process(target=run_until_killed, args=(name, workspace.root, point))
    process.start()
    process.join()
    return process.exitcode


def get_suggestions(workspace: Workspace) -> list:
    """Include AMEN's: with so few posts, every release has the same pretrained ranker."""
    return [workspaces.get_suggestions(workspace, model) for model in ("best", "amen")]


def get_state(workspace: Workspace) -> WorkspaceState:
    posts = workspace.get_store().get_counts().posts
    return WorkspaceState(
        posts, get_suggestions(workspace), workspaces.get_output_hashes(workspace)
    )


def record_reference_runs(directory: Path) -> dict[str, ReferenceRun]:
    workspace, references = workspaces.create_tiny_workspace(directory / "reference"), {}
    workspaces.write_posts(
        workspaces.TINY_DATASET.generate_posts(2), workspace.root / "posts.parquet"
    )
    for name in dict.fromkeys(COMMAND_CYCLE):
        start, before = workspaces.copy_workspace(workspace, directory / name), get_state(workspace)
        assert run_in_subprocess(name, workspace) == 0
        writes = (directory / "writes.txt").read_text().split()
        references[name] = ReferenceRun(start, writes, before, get_state(workspace))
        assert references[name].after != before, f"{name} changed nothing"
    return references


def kill_and_check(name: str, reference: ReferenceRun, point: KillPoint, directory: Path) -> None:
    workspace = workspaces.copy_workspace(reference.start, directory)
    assert run_in_subprocess(name, workspace, point) == -signal.SIGKILL, "it was not killed"
    assert workspace.get_store().get_counts().posts in (
        reference.before.post_count,
        reference.after.post_count,
    )
    assert get_suggestions(workspace) in (
        reference.before.suggestions,
        reference.after.suggestions,
    )

    with Path(os.devnull).open("w") as null_stream, redirect_stderr(null_stream):
        run_command(name, workspace)

    assert get_state(workspace) == reference.after
    releases = workspace.get_decision_log().get_latest().releases
    if name in ("promote", "rollback"):
        logged = {"champion": releases[0].version, "previous": releases[1].version}
        assert workspaces.get_aliases(workspace) == logged
    for release in releases:
        for path in (release.weights, release.checkpoint):
            assert workspace.get_artifact_store().verify_checksums(path)
    workspace.close()
    shutil.rmtree(directory)


def run_kills(directory: Path, kill_count: int, seed: int = 0) -> Iterator[str]:
    """Yield the command or stage of each kill, after its checks have passed."""
    references, generator = record_reference_runs(directory), random.Random(seed)
    stage_names = cycle(generator.sample(runner.list_stage_names(), len(runner.list_stage_names())))
    for number, name in enumerate(islice(cycle(COMMAND_CYCLE), kill_count)):
        phase = next(stage_names) if name == "repro" else name
        writes = [index for index, writer in enumerate(references[name].writes) if writer == phase]
        point = KillPoint(generator.choice(writes), generator.choice([0, generator.random() / 200]))
        try:
            kill_and_check(name, references[name], point, directory / f"killed-{number}")
        except Exception as error:
            error.add_note(f"after kill {number}, of {phase}, at {point}")
            raise
        yield phase


def main(kill_count: int = 100, seed: int = 0) -> None:
    passed: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for phase in run_kills(Path(temporary_directory).resolve(), kill_count, seed):
            passed[phase] += 1
            print(f"{passed.total()}: {phase}", file=sys.stderr)
    print(f"All {passed.total()} kills passed: {dict(passed)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
