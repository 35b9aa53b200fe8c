"""One end-to-end scenario under Airflow, shared by the tests of `tagcast up` and of Celery."""

import json
from datetime import UTC, datetime, timedelta

import httpx

from tagcast.monitoring.alerts import list_alerts
from tagcast.monitoring.task_alerts import report_task_failure
from tagcast.pipeline.runner import list_stage_names
from tagcast.storage.batches import list_batches
from tests.orchestration.processes import wait_until
from tests.workspaces import COMMUNITY, QUICK_PARAMS, set_params

SECRET = "a-token-that-must-stay-out-of-logs"
# Airflow reads a connection from its environment as it does from its database.
CONNECTION = {"AIRFLOW_CONN_TAGCAST_NOISY": json.dumps({"conn_type": "http", "password": SECRET})}
SPAM = "Win a free phone today by following this lucky account now"
DRAFT = {"text": "Clean drinking water for every family", "user": "demo_water1", "model": "amen"}


class EndToEndScenario:
    """Constructing it fills the mock platforms, and lists them in params.yaml."""

    def __init__(self, workspace, platform, noisy_platform):
        self.workspace, self.posts = workspace, COMMUNITY.generate_posts(0, 1)
        for post in self.posts.iter_rows(named=True):
            platform.add_post(post["user"], post["text"], post["created_at"])
        noisy_platform.token = SECRET
        for index in range(520):
            created_at = datetime(2024, 1, 16, tzinfo=UTC) + timedelta(seconds=index)
            noisy_platform.add_post("spammer", f"{SPAM} {index} #win", created_at)
        sources = [
            platform.create_source(name="community", accounts=list(platform.accounts)),
            noisy_platform.create_source(name="noisy", accounts=["spammer"]),
        ]
        file = workspace.root / "params.yaml"
        file.write_text(file.read_text().replace("sources: []", f"sources: {json.dumps(sources)}"))
        set_params(workspace, **QUICK_PARAMS, schedules={"crawl": "manual", "retry_minutes": 0.05})

    def connect(self, airflow, server_url, mlflow_password):
        self.airflow, self._server_url = airflow, server_url
        self._mlflow_login = ("admin", mlflow_password)

    def check_empty_store_is_skipped(self):
        run = self.airflow.wait_for_run("tagcast_retrain", "scheduled").wait_for_state()
        assert set(run.get_states().values()) == {"skipped"}
        self.airflow.wait_for_run("tagcast_monitor", "scheduled").wait_for_state()

    def start_crawl(self):
        inbox = self.workspace.root / "inbox"
        inbox.mkdir(exist_ok=True)
        (inbox / "ana.csv").write_text("user,created_at,text\nana,2024-01-02,Good morning #Hello\n")
        report_task_failure(self.workspace, "tagcast_crawl.crawl.removed")
        return self.airflow.trigger_dag("tagcast_crawl")

    def check_only_the_flood_is_held(self, crawl):
        states = crawl.wait_for_state("failed").get_states()
        assert states["noisy"] == "failed"
        assert {states[name] for name in ("community", "inbox", "publish")} == {"success"}
        assert crawl.get_tasks()["noisy"]["try_number"] == 1
        assert "tagcast batches accept" in crawl.read_log("noisy")
        assert SECRET not in crawl.read_log("noisy")
        assert len(crawl.read_log("community").splitlines()) < 20

        store = self.workspace.get_store()
        assert store.get_counts().posts == len(self.posts) + 1
        assert [batch.waiting for batch in list_batches(store, "held")] == [520]
        assert (self.workspace.root / "inbox/done/ana.csv").exists()
        # The callback runs after the task's state is known.
        assert wait_until(self._list_alert_kinds, "the alert") == ["held_batch"]

    def wait_for_first_retraining(self):
        """The crawl's asset starts the monitor, which finds posts and no champion."""
        run = self.airflow.wait_for_run("tagcast_retrain", "first-release")
        self.airflow.pause_dag("tagcast_monitor")
        return run

    def check_first_candidate_is_promoted(self, run):
        expected = dict.fromkeys([*list_stage_names(), "gate", "promoted"], "success")
        assert run.wait_for_state().get_states() == expected | {"keep_champion": "skipped"}
        champion = self.workspace.get_decision_log().get_champion()
        assert champion.version == 1
        mlflow_url, _, run_id = run.get_links("promoted")["MLflow run"].partition("/#/runs/")
        url = f"{mlflow_url}/api/2.0/mlflow/runs/get?run_id={run_id}"
        assert send_request("GET", url).status_code == 401
        mlflow_run = send_request("GET", url, auth=self._mlflow_login).json()["run"]
        assert mlflow_run["info"]["run_id"] == champion.run_id

    def check_second_retraining_is_skipped(self):
        report_task_failure(self.workspace, "tagcast_retrain.train_amen")
        run = self.airflow.trigger_dag("tagcast_retrain").wait_for_state()
        assert set(run.get_states().values()) == {"skipped"}
        assert "The latest decision is 1" in run.read_visible_log("inputs")
        assert "task" not in self._list_alert_kinds()

    def start_worse_retraining(self):
        untrained = {"learning_rate": 1e-7, "memory": "none", "trends": False, "habits": False}
        set_params(
            self.workspace, amen=untrained, fusion={"learning_rate": 1e-7, "pretrained": False}
        )
        self._params_bytes = (self.workspace.root / "params.yaml").read_bytes()
        return self.airflow.trigger_dag("tagcast_retrain", cold_start=True)

    def check_worse_candidate_is_rejected(self, run):
        states = run.wait_for_state().get_states()
        decision = self.workspace.get_decision_log().get_latest()
        assert (states["keep_champion"], states["promoted"]) == ("success", "skipped")
        assert (decision.verdict, decision.champion.version) == ("rejected", 1)
        assert decision.reason in run.read_visible_log("keep_champion")
        assert run.get_links("keep_champion")["MLflow run"].endswith(decision.run_id)
        assert "snapshot: up to date" in run.read_log("snapshot")
        assert (self.workspace.root / "params.yaml").read_bytes() == self._params_bytes

    def check_rollback_restores_suggestions(self, run_tagcast):
        original_suggestions = self._wait_for_suggestions(release=1)
        promotion = run_tagcast("promote", "--force", "--reason", "a mistake")
        assert promotion.returncode == 0, promotion.stderr
        assert self._wait_for_suggestions(release=2) != original_suggestions

        for version in (0, -1):
            self.airflow.submit_form("tagcast_rollback", {"version": version}, expected_status=400)
        run = self.airflow.trigger_dag("tagcast_rollback", version=1, reason="it was worse")
        run.wait_for_state()
        assert self._wait_for_suggestions(release=1) == original_suggestions
        decision = self.workspace.get_decision_log().get_latest()
        assert (decision.verdict, decision.reason) == ("rolled_back", "it was worse")

    def _list_alert_kinds(self):
        return [alert.kind for alert in list_alerts(self.workspace.get_store(), only_open=True)]

    def _wait_for_suggestions(self, release):
        def fetch_suggestions():
            body = DRAFT | {"at": "2024-01-15T12:00:00Z"}
            response = send_request("POST", f"{self._server_url}/v1/suggest", json=body).json()
            return response.get("release") == release and response["suggestions"]

        return wait_until(fetch_suggestions, f"the server to load release {release}")


def send_request(method, url, **options):
    return httpx.request(method, url, trust_env=False, timeout=120, **options)
