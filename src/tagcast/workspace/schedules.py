"""The `schedules:` section of `params.yaml`."""

import re
from datetime import timedelta
from typing import Literal

from pydantic import Field, field_validator

from tagcast.settings import Settings

_TIME_UNITS = {"m": "minutes", "h": "hours", "d": "days"}
_INTERVAL_PATTERN = re.compile(r"([1-9]\d{0,4})([mhd])")
# Airflow validates the fields of a cron expression.
_CRON_PATTERN = re.compile(r"@(hourly|daily|weekly|monthly)|[\d*]\S*(\s+\S+){4}")

ScheduleName = Literal["crawl", "retrain", "monitor"]


class ScheduleSettings(Settings):
    """The schedules, retries and timeouts of the Airflow DAGs.

    Attributes:
        monitor: The monitor also runs after each crawl that stored posts.
        retries: Retry count for transient errors.
        retry_minutes: Delay before the first retry. It doubles with each retry.
        task_timeout_hours: For every task but a crawl, including the wait for the workspace lock.
    """

    crawl: str = "1h"
    retrain: str = "period"
    monitor: str = "1h"
    retries: int = Field(default=3, ge=0, le=20)
    retry_minutes: float = Field(default=2, gt=0, le=24 * 60)
    crawl_timeout_hours: float = Field(default=2, gt=0, le=24 * 30)
    task_timeout_hours: float = Field(default=12, gt=0, le=24 * 30)

    def get_schedule(self, name: ScheduleName, period_days: float) -> timedelta | str | None:
        """Return an interval, a cron expression, or None for a DAG that is only triggered."""
        text = getattr(self, name)
        if match := _INTERVAL_PATTERN.fullmatch(text):
            return timedelta(**{_TIME_UNITS[match[2]]: int(match[1])})
        return {"manual": None, "period": timedelta(days=period_days)}.get(text, text)

    @field_validator("crawl", "retrain", "monitor", mode="before")
    @classmethod
    def _validate_schedule(cls, value: object) -> str:
        text = str(value).strip()
        is_keyword = text in ("manual", "period")
        if is_keyword or _INTERVAL_PATTERN.fullmatch(text) or _CRON_PATTERN.fullmatch(text):
            return text
        raise ValueError(
            'write an interval (30m, 1h, 7d), a cron expression ("0 3 * * 1"), period or manual'
        )
