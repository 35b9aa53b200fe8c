"""The bodies of the tasks of `tagcast_retrain`.

Each task holds the workspace lock, but between two tasks another command may change the inputs
or delete the outputs. So each task first verifies that its inputs are still this run's, by
hashes that the previous task recorded, which is much faster than DVC's status.
"""

import hashlib
import logging
import os
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, TypedDict

from pydantic import BaseModel, ValidationError

from tagcast.errors import TagcastError
from tagcast.filesystem import write_atomically
from tagcast.orchestration.stage_graph import get_stage_ancestors
from tagcast.pipeline import runner
from tagcast.pipeline.outputs import Outputs, read_json
from tagcast.pipeline.warm_start import read_warm_start_origin
from tagcast.releases.records import Decision
from tagcast.settings import Settings
from tagcast.workspace.paths import Workspace

logger = logging.getLogger(__name__)


class RetrainForm(Settings):
    """The trigger form. An unknown key is an error, since a typo could promote by mistake."""

    as_of: date | None = None
    cold_start: bool = False
    do_not_promote: bool = False


class DecisionSummary(TypedDict):
    """The gate's result as an XCom. `links` maps a link's name to its URL."""

    text: str
    is_promoted: bool
    links: dict[str, str]


class _RunProgress(BaseModel):
    """What the last task saw.

    Attributes:
        inputs_hash: Of the run's id and the outputs of the first stage.
        project_hash: Of DVC's files. While it is unchanged, `completed_stages` are up to date.
    """

    inputs_hash: str = ""
    project_hash: str = ""
    completed_stages: list[str] = []


class RetrainingRun:
    """One run of the DAG. Each task constructs it anew.

    Args:
        run_id: Airflow's id of the run.
        form: The values of the trigger form.
    """

    def __init__(self, workspace: Workspace, run_id: str, form: dict[str, Any]) -> None:
        self.workspace, self._run_id = workspace, run_id
        self._outputs = Outputs(workspace.root)
        self._progress_file = self._outputs.build / "airflow_run.json"
        try:
            self._form = RetrainForm.model_validate(form)
        except ValidationError as error:
            details = (f"{detail['loc'][0]}: {detail['msg']}" for detail in error.errors())
            raise TagcastError(f"the trigger form is invalid: {'; '.join(details)}") from None

    @property
    def is_dry_run(self) -> bool:
        """Whether the run must not change production."""
        return self._form.do_not_promote or self._form.as_of is not None

    def run_first_stage(self) -> str | None:
        """Fix the run's inputs. Return the reason to skip the run, or None if it has work."""
        from tagcast.services import production

        workspace = self.workspace
        if not workspace.get_store().get_counts().posts:
            return "Skipped: the store has no posts yet."
        with workspace.lock(), runner.run_stages_in_process():
            self._prepare_inputs()
            self._save_progress([])
            has_work = self.is_dry_run or runner.list_stale_stages(workspace)
            if has_work or production.is_gate_pending(workspace):
                return None
        return _format_skip_reason(workspace.get_decision_log().list_decisions())

    def run_stage(self, name: str) -> None:
        """Run the stage `name` if it is stale."""
        if name not in self._run_stages([*get_stage_ancestors()[name][1:], name]):
            logger.info("%s: up to date", name)

    def run_gate(self, started_at: datetime) -> DecisionSummary:
        """Evaluate the candidate and commit the decision.

        Args:
            started_at: The start of the DAG run. A decision since then is an earlier attempt's.
        """
        from tagcast.services import production
        from tagcast.services.status import format_decision

        with self.workspace.lock():
            self._run_stages(runner.list_stage_names()[1:])
            data_docs_page = read_json(self._outputs.validation).get("page", "index.html")
            decision = production.promote(self.workspace, self.is_dry_run)
        if decision.verdict == "skipped" and not self.is_dry_run:
            decision = self._find_committed_decision(decision, started_at) or decision
        links = {}
        if (url := os.environ.get("TAGCAST_MLFLOW_URL")) and decision.run_id:
            links["MLflow run"] = f"{url.rstrip('/')}/#/runs/{decision.run_id}"
        if url := os.environ.get("TAGCAST_SERVER_URL"):
            links["Data Docs"] = f"{url.rstrip('/')}/data-docs/{data_docs_page}"
        return DecisionSummary(
            text=format_decision(decision, self.is_dry_run),
            is_promoted=decision.verdict == "promoted" and not self.is_dry_run,
            links=links,
        )

    def _find_committed_decision(self, skipped: Decision, started_at: datetime) -> Decision | None:
        """Return the decision of an attempt that was killed just after its commit."""
        for row in reversed(self.workspace.get_decision_log().list_decisions()):
            if row.run_id and row.candidate == skipped.candidate and row.decided_at >= started_at:
                return row
        return None

    def _prepare_inputs(self) -> None:
        as_of = datetime.combine(self._form.as_of, time(), UTC) if self._form.as_of else None
        runner.prepare_run(self.workspace, as_of, self._form.cold_start)

    def _run_stages(self, names: list[str]) -> list[str]:
        """Bring the stages `names` up to date for this run's inputs, and return those that ran."""
        with self.workspace.lock(), runner.run_stages_in_process():
            progress = _RunProgress()
            if self._progress_file.exists():
                progress = _RunProgress.model_validate_json(self._progress_file.read_bytes())
            completed = progress.completed_stages
            if progress.inputs_hash != self._hash_inputs():
                logger.info("Another command changed the pipeline's inputs; restoring this run's.")
                self._prepare_inputs()
                completed = []
            elif progress.project_hash != self._hash_project():
                completed = []
            pending = [name for name in names if name not in completed]
            executed = [name for name in pending if runner.run_stage(self.workspace, name)]
            self._save_progress(sorted({*completed, *pending}))
        return executed

    def _save_progress(self, completed_stages: list[str]) -> None:
        progress = _RunProgress(
            inputs_hash=self._hash_inputs(),
            project_hash=self._hash_project(),
            completed_stages=completed_stages,
        )
        write_atomically(self._progress_file, progress.model_dump_json())

    def _hash_inputs(self) -> str:
        files = sorted(self._outputs.get_input_file("snapshot").parent.glob("*.json"))
        return _hash_files(files, repr([self._run_id, read_warm_start_origin(self._outputs)]))

    def _hash_project(self) -> str:
        names = ("params.yaml", "dvc.yaml", "dvc.lock")
        return _hash_files([self.workspace.root / name for name in names])


def _hash_files(files: list[Path], salt: str = "") -> str:
    contents = [file.read_bytes() for file in files if file.exists()]
    return hashlib.sha256(repr([salt, contents]).encode()).hexdigest()


def _format_skip_reason(history: list[Decision]) -> str:
    text = "Skipped: the posts, parameters and code are unchanged since the last training."
    if history and history[-1].paused:
        text += " Promotion is paused."
    for row in [row for row in history if row.verdict != "refreshed"][-1:]:
        text += (
            f" The latest decision is {row.id}, of {row.decided_at:%Y-%m-%d %H:%M} UTC, "
            f"{row.verdict.replace('_', ' ')}: {row.reason}."
        )
    return text
