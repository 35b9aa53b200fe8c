"""`tagcast up` and `tagcast dags`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)

if TYPE_CHECKING:
    from tagcast.orchestration.local import LocalServices
    from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command(name="up")
def run_services(
    port: Annotated[
        int, typer.Option("--port", min=1, max=65535, help="The API and dashboard.")
    ] = 8000,
    airflow_port: Annotated[
        int, typer.Option("--airflow-port", min=1, max=65535, help="Airflow.")
    ] = 8080,
    mlflow_port: Annotated[
        int, typer.Option("--mlflow-port", min=1, max=65535, help="MLflow.")
    ] = 5001,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Run Airflow, MLflow and the server on this machine, until Ctrl-C."""
    from tagcast.orchestration.local import LocalServices, Ports, require_airflow
    from tagcast.workspace.paths import Workspace

    require_airflow()
    opened_workspace = Workspace.open(workspace)
    services = LocalServices(opened_workspace, Ports(port, airflow_port, mlflow_port))
    services.run(lambda: _print_logins(opened_workspace, services, as_json), print_note)
    print_note("Stopped.")


@app.command(name="dags")
def print_dags_directory(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Print the directory of tagcast's DAGs, for an Airflow of your own."""
    from tagcast.orchestration.airflow_home import get_dags_directory

    print_result({"folder": get_dags_directory()}, str(get_dags_directory()), as_json)


def _print_logins(workspace: Workspace, services: LocalServices, as_json: bool) -> None:
    from tagcast.orchestration.airflow_home import USERNAME
    from tagcast.serving.access import get_admin_token

    urls, password = services.urls, services.airflow_home.password
    token, paused_dag_ids = get_admin_token(workspace), services.paused_dag_ids
    login = f"  (user: {USERNAME}, password: {password})"
    rows = {
        "Dashboard": f"{urls['server']}  (token for changes: {token})",
        "Airflow": urls["airflow"] + login,
        "MLflow": services.fetch_mlflow_runs_url() + (login if services.runs_mlflow else ""),
        "Inbox": f"{services.inbox_directory}  (copy files here; archives are then removed)",
        "Logs": str(services.log_directory),
    }
    if paused_dag_ids:
        rows["Paused"] = f"{', '.join(paused_dag_ids)}  (unpause in Airflow)"
    effect = "fetch posts now"
    if workspace.get_store().is_demo():
        del rows["Inbox"]
        effect = "add a generated week, and see it validated, trained on and gated"
    lines = [f"  {name:11}{value}" for name, value in rows.items()]
    hint = f"Trigger tagcast_crawl in Airflow to {effect}. Ctrl-C stops everything."
    fields = {"user": USERNAME, "password": password, "token": token, "paused": paused_dag_ids}
    print_result(urls | fields, "\n".join(["", *lines, "", hint]), as_json)
