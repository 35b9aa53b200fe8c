"""Opens the workspace's MLflow registry, and keeps its aliases equal to the decision log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tagcast.errors import TagcastError, TransientError
from tagcast.releases import mlflow_adapter
from tagcast.releases.records import Decision
from tagcast.workspace.paths import Workspace


@contextmanager
def open_registry(
    workspace: Workspace, suffix: str = ""
) -> Iterator[mlflow_adapter.MlflowRegistry]:
    """Yield the registry. A `suffix` selects a separate experiment, whose runs are never pruned."""
    name, store_id = (
        workspace.read_params().releases.name,
        workspace.get_store().get_state().store_id,
    )
    _prepare_own_database(workspace)
    with mlflow_adapter.configure_mlflow():
        yield mlflow_adapter.MlflowRegistry(
            workspace.tracking_uri, name + suffix, workspace.get_artifact_store(), store_id
        )


def sync_aliases(workspace: Workspace, earlier_decision: Decision | None) -> None:
    """Make MLflow's aliases equal to the latest decision. Call it under the production lock.

    The log is already committed, so a failure is only a warning, and the next command retries.

    Args:
        earlier_decision: The latest decision when the command began. Aliases that match neither
            were moved in MLflow, or missed by a killed command, and their repair is reported.
    """
    latest = workspace.get_decision_log().get_latest()
    if latest is None or latest.champion is None:
        return
    expected = mlflow_adapter.get_expected_aliases(latest)
    try:
        _prepare_own_database(workspace)
        if (actual := _read_aliases(workspace)) == expected:
            return
        with open_registry(workspace) as registry:
            registry.set_aliases(latest)
    except TagcastError as error:
        print(f"warning: MLflow's aliases may be behind the decision log: {error}", file=sys.stderr)
        return
    earlier = mlflow_adapter.get_expected_aliases(earlier_decision) if earlier_decision else {}
    if actual not in (None, earlier):
        print(
            f"warning: MLflow's aliases ({_format_aliases(actual or {})}) differed from the "
            f"decision log, and were restored to {_format_aliases(expected)}; to change "
            "production, use `tagcast promote` or `tagcast rollback`",
            file=sys.stderr,
        )


def repair_aliases(workspace: Workspace) -> None:
    """Restore aliases that were moved in MLflow. It is fast when they were not, and never waits."""
    latest = workspace.get_decision_log().get_latest()
    if latest is None or latest.champion is None:
        return
    expected = mlflow_adapter.get_expected_aliases(latest)
    # In the workspace's own database, this avoids parsing `params.yaml` for the model's name.
    uri = workspace.tracking_uri
    if _uses_own_database(workspace) and mlflow_adapter.read_aliases(uri, None) == expected:
        return
    if _read_aliases(workspace) not in (None, expected):
        # A command that holds the lock synchronizes the aliases when it ends.
        with suppress(TransientError), workspace.lock("production", wait=False):
            sync_aliases(workspace, latest)


def _read_aliases(workspace: Workspace) -> dict[str, int] | None:
    name = workspace.read_params().releases.name
    return mlflow_adapter.read_aliases(workspace.tracking_uri, name)


def _format_aliases(aliases: dict[str, int]) -> str:
    return ", ".join(f"{alias} {version}" for alias, version in sorted(aliases.items())) or "none"


def _uses_own_database(workspace: Workspace) -> bool:
    return workspace.tracking_uri == f"sqlite:///{workspace.mlflow_database}"


def _prepare_own_database(workspace: Workspace) -> None:
    if _uses_own_database(workspace):
        with workspace.lock("mlflow"):
            mlflow_adapter.prepare_database(
                workspace.mlflow_database, workspace.get_artifact_store()
            )
