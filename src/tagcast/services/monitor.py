"""Runs the monitor. Each step commits separately, so the next run completes a killed one."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from tagcast.errors import TagcastError
from tagcast.monitoring import quality
from tagcast.monitoring.alert_rules import (
    AUTOMATIC_REASON_PREFIX,
    AlertRules,
    check_automatic_rollback,
)
from tagcast.monitoring.alerts import list_alerts, update_alerts
from tagcast.monitoring.drift import extend_drift
from tagcast.monitoring.health import get_health
from tagcast.monitoring.operational_checks import check_operations, refresh_ingestion_alerts
from tagcast.monitoring.records import Alert, AlertCondition, Report
from tagcast.monitoring.report import read_report, save_report
from tagcast.monitoring.result import MonitorResult
from tagcast.monitoring.scoring import ScoringCounts, score_new_posts
from tagcast.monitoring.webhook import send_alerts
from tagcast.services import production
from tagcast.services.erasure import clear_erased_copies, refresh_stale_checkpoints
from tagcast.services.ingest import create_ingestor
from tagcast.services.tracking import repair_aliases
from tagcast.workspace.paths import Workspace

_SCORING_STEP, _ERASURE_STEP = "score live posts", "finish an erasure"


def run_monitor(workspace: Workspace, now: datetime | None = None) -> MonitorResult:
    """Score new live posts, roll back a regression, finish erasures and update the alerts."""
    with workspace.lock("monitor"):
        run = _MonitorRun(workspace, now or datetime.now(UTC))
        run.update_metrics()
        rollback_reason = run.roll_back_regression()
        with run.record_failure(_ERASURE_STEP):
            clear_erased_copies(workspace)
            refresh_stale_checkpoints(workspace)
        repair_aliases(workspace)
        opened_alerts = run.update_alerts()
        errors = [failure.message for failure in run.failures]
        try:
            send_alerts(workspace)
        except TagcastError as error:
            errors.append(str(error))
        return MonitorResult(
            scored=run.counts.scored,
            skipped=run.counts.skipped,
            quality=run.report.recent,
            drift=run.report.drift[-1] if run.report.drift else None,
            rollback=rollback_reason,
            retrain=_get_retraining_request(workspace),
            opened=opened_alerts,
            health=get_health(workspace.get_store(), run.params, run.report, run.now),
            errors=errors,
        )


def refresh_live_metrics(workspace: Workspace) -> None:
    """Score new live posts, and update the report and the alerts, without changing production.

    It loads the champion's checkpoint, so a server calls it in a child process, and only while
    `monitoring.report.is_report_outdated`. A regression becomes an alert, and no rollback.
    """
    with workspace.lock("monitor"):
        run = _MonitorRun(workspace, datetime.now(UTC))
        run.update_metrics()
        run.update_alerts(skipped_step=_ERASURE_STEP)
        send_alerts(workspace)


class _MonitorRun:
    """The steps of one run, and the state that they share."""

    def __init__(self, workspace: Workspace, now: datetime) -> None:
        self._workspace, self._store = workspace, workspace.get_store()
        self._decision_log = workspace.get_decision_log()
        self.now, self.params, self.report = now, workspace.read_params(), read_report(self._store)
        self.counts = ScoringCounts()
        self.failures: list[AlertCondition] = []
        self._rules = AlertRules(
            self.params.monitoring,
            is_single_author=self._store.get_counts().authors == 1,
            open_kinds={alert.kind for alert in list_alerts(self._store, only_open=True)},
        )
        self._regression_advice = "Use `tagcast rollback`, or let `tagcast monitor` roll back."

    @contextmanager
    def record_failure(self, step: str) -> Iterator[None]:
        """Turn a failure of `step` into an alert condition, so that the other steps still run."""
        try:
            yield
        except (TagcastError, OSError) as error:
            self.failures.append(
                AlertCondition(
                    kind="monitor",
                    subject=step,
                    severity="critical",
                    message=f"The monitor could not {step}: {error}.",
                    advice="Fix the cause; the next run resumes where this one stopped.",
                )
            )

    def update_metrics(self) -> None:
        """Validate and score the new live posts, and save the report."""
        # Read before validation: a post that arrives afterwards must not be scored unvalidated.
        revision = self._store.get_revision()
        with self.record_failure(_SCORING_STEP):
            create_ingestor(self._workspace).check_live_batch()
            score_new_posts(self._workspace, revision, self.counts)
        self._aggregates = quality.read_aggregates(self._store)
        self.report = self._build_report(revision)
        save_report(self._store, self.report)

    def roll_back_regression(self) -> str | None:
        """Roll back if the previous release beats the champion, and return the evidence if so."""
        if not self._get_rollback_reason():
            return None
        with self._workspace.lock("production"):
            # Evaluated again under the lock, because another release may have been promoted.
            if not (reason := self._get_rollback_reason()):
                return None
            try:
                decision = production.rollback(
                    self._workspace, reason=AUTOMATIC_REASON_PREFIX + reason, automatic=True
                )
            except TagcastError as error:
                self._regression_advice = f"The rollback failed: {error}."
                return None
        return reason if decision.verdict == "rolled_back" else None

    def update_alerts(self, skipped_step: str | None = None) -> list[Alert]:
        """Update all alerts but those of tasks and of `skipped_step`, and return those opened."""

        def is_in_scope(alert: Alert) -> bool:
            is_skipped = (alert.kind, alert.subject) == ("monitor", skipped_step)
            return alert.kind not in ("task", "inbox") and not is_skipped

        opened_alerts = update_alerts(self._store, self._check_conditions(), self.now, is_in_scope)
        return opened_alerts + refresh_ingestion_alerts(self._workspace)

    def _get_rollback_reason(self) -> str | None:
        return self._rules.get_rollback_reason(
            self._aggregates, self._decision_log.list_decisions()
        )

    def _build_report(self, revision: int) -> Report:
        period_days, min_pairs = self.params.period_days, self.params.monitoring.min_pairs
        days = quality.split_into_periods(self._aggregates, 1, quality.MAX_DAY_COUNT)
        periods = quality.split_into_periods(self._aggregates, period_days)
        recent = quality.pool_newest_periods(periods, min_pairs) if periods else None
        drift = self.report.drift
        if self._store.get_revision() != self.report.revision:
            period = timedelta(days=period_days)
            drift = extend_drift(
                self._store, drift, period, min_pairs, self._rules.is_single_author
            )
        return Report(
            checked_at=self.now,
            revision=revision,
            days=list(map(quality.compute_quality, days)),
            periods=list(map(quality.compute_quality, periods)),
            recent=quality.compute_quality(recent) if recent else None,
            drift=drift,
            watched_since={
                source.name: self.report.watched_since.get(source.name, self.now)
                for source in self.params.sources
            },
        )

    def _check_conditions(self) -> Iterator[AlertCondition]:
        history = self._decision_log.list_decisions()
        champion = history[-1].champion if history else None
        if champion and (reason := self._rules.get_rollback_reason(self._aggregates, history)):
            paused_advice = (
                "Automatic rollback is paused: use `tagcast rollback` or `tagcast resume`."
            )
            yield AlertCondition(
                kind="regression",
                subject=str(champion.version),
                severity="critical",
                message=f"The champion is worse than the previous release: {reason}.",
                advice=paused_advice if history[-1].paused else self._regression_advice,
            )
        yield from self.failures
        yield from check_operations(self._store, self.params, champion, self.report, self.now)
        if champion:
            yield from check_automatic_rollback(history)
            yield from self._rules.check_drift(self.report.drift)
            yield from self._rules.check_quality(
                self._aggregates, champion.version, self.params.period_days
            )


def _get_retraining_request(workspace: Workspace) -> str | None:
    """Identify an open alert that a retraining can resolve, until the gate has decided on one."""
    history = workspace.get_decision_log().list_decisions()
    if not history or history[-1].paused:
        return None
    for alert in list_alerts(workspace.get_store(), only_open=True):
        needs_retraining = (alert.kind, alert.subject) in (("drift", ""), ("erasure", "weights"))
        is_gated = any(row.run_id and row.decided_at > alert.opened_at for row in history)
        if needs_retraining and not is_gated:
            return f"{alert.kind}-{alert.id}"
    return None
