"""The operator of the tasks that end `tagcast_retrain`, and its links in Airflow's UI."""

from typing import Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context


class _DecisionLink(BaseOperatorLink):
    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return operator.decision["links"].get(self.name, "")


class MlflowRunLink(_DecisionLink):
    """Links to the candidate's MLflow run."""

    name = "MLflow run"


class DataDocsLink(_DecisionLink):
    """Links to the validation results of this run's snapshot."""

    name = "Data Docs"


class DecisionOperator(BaseOperator):
    """Logs the gate's decision, and links to its evidence.

    Args:
        decision: Resolves to a `retrain_tasks.DecisionSummary`.
    """

    template_fields = ("decision",)
    operator_extra_links = (MlflowRunLink(), DataDocsLink())

    def __init__(self, *, decision: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decision = decision

    def execute(self, context: Context) -> None:
        self.log.info(self.decision["text"])
        for name, url in self.decision["links"].items():
            self.log.info(f"{name}: {url}")
