"""Keeps X's charges within the limits per run and per month. Amounts are in microdollars."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import sqlalchemy as sa

from tagcast.ingestion.crawlers.errors import BudgetExceededError
from tagcast.ingestion.crawlers.schedule import estimate_billed_rechecks
from tagcast.ingestion.crawlers.settings import CrawlSettings, Source
from tagcast.ingestion.crawlers.tables import spend, upsert_rows
from tagcast.storage.store import Store

# Integer amounts add up exactly.
MICRODOLLARS_PER_DOLLAR = 1_000_000

Purpose = Literal["posts", "rechecks"]


class Usage(NamedTuple):
    """The billable resources of a response."""

    post_count: int = 0
    user_count: int = 0

    def multiply(self, factor: int) -> "Usage":
        return Usage(self.post_count * factor, self.user_count * factor)


class Charge(NamedTuple):
    """An amount that was added to a row of `tables.spend`."""

    month: str
    purpose: Purpose
    amount: int


class Budget:
    """The spending limits of one run of one source.

    Attributes:
        server_keys: The servers of all billed sources, which share the monthly limit.
    """

    def __init__(self, store: Store, settings: CrawlSettings, sources: Sequence[Source]) -> None:
        """Divide the limit per run equally among the billed ones of the workspace's `sources`."""
        self.server_keys = [source.server_key for source in sources if source.spec.is_billed]
        self._store = store
        self._settings = settings
        source_count = max(1, len(self.server_keys))
        self._run_limit = _convert_to_microdollars(settings.x_dollars_per_run) // source_count
        self._month_limit = _convert_to_microdollars(settings.x_dollars_per_month)
        self._run_spend: Counter[str] = Counter()

    @property
    def dollars_spent(self) -> float:
        return self._run_spend.total() / MICRODOLLARS_PER_DOLLAR

    def get_max_cost(self) -> float:
        """Return the maximum cost of this run, in dollars."""
        remaining_dollars = get_remaining_budget(self._store, self._settings)
        return min(self._run_limit / MICRODOLLARS_PER_DOLLAR, remaining_dollars)

    def count_affordable(self, purpose: Purpose, item_usage: Usage, max_count: int) -> int:
        """Return how many items of `item_usage` each the limits allow, up to `max_count`."""
        with self._store.read() as connection:
            allowance = min(self._get_allowances(connection, purpose).values())
        return max(0, min(max_count, allowance // self._compute_amount(item_usage)))

    def add_charge(self, purpose: Purpose, usage: Usage) -> Charge:
        """Commit the cost of `usage` for all processes to see, or raise `BudgetExceededError`."""
        charge = Charge(_get_current_month(), purpose, self._compute_amount(usage))
        with self._store.write() as connection:
            for setting, allowance in self._get_allowances(connection, purpose).items():
                if charge.amount > allowance:
                    raise BudgetExceededError(f"crawl.{setting} allows no more {purpose}")
            self._write_charge(connection, charge)
        return charge

    def correct_charge(self, charge: Charge, actual_usage: Usage) -> None:
        """Replace `charge` by the cost of `actual_usage`."""
        if difference := self._compute_amount(actual_usage) - charge.amount:
            with self._store.write() as connection:
                self._write_charge(connection, charge._replace(amount=difference))

    def _get_allowances(self, connection: sa.Connection, purpose: Purpose) -> dict[str, int]:
        """Return the amount that each setting still allows for the next request."""
        share = self._settings.x_recheck_share
        month_spend = _read_spend(connection, _get_current_month())
        run_allowance = self._run_limit - self._run_spend.total()
        month_allowance = self._month_limit - month_spend.total()
        recheck_allowance = round(self._month_limit * share) - month_spend["rechecks"]
        if purpose == "rechecks":
            run_share = round(self._run_limit * share) - self._run_spend["rechecks"]
            run_allowance = min(run_allowance, run_share)
            month_allowance = min(month_allowance, recheck_allowance)
        elif recheck_allowance > 0:
            recheck_count = estimate_billed_rechecks(connection, self._settings, self.server_keys)
            reserve = self._compute_amount(Usage(recheck_count))
            # Each new post needs a recheck too, hence half of what the reserve leaves.
            month_allowance = max(
                (month_allowance - reserve) // 2, month_allowance - recheck_allowance
            )
        return {"x_dollars_per_month": month_allowance, "x_dollars_per_run": run_allowance}

    def _compute_amount(self, usage: Usage) -> int:
        post_price = _convert_to_microdollars(self._settings.x_dollars_per_post)
        user_price = _convert_to_microdollars(self._settings.x_dollars_per_user)
        return usage.post_count * post_price + usage.user_count * user_price

    def _write_charge(self, connection: sa.Connection, charge: Charge) -> None:
        total = _read_spend(connection, charge.month)[charge.purpose] + charge.amount
        upsert_rows(connection, spend, [charge._replace(amount=total)._asdict()])
        self._run_spend[charge.purpose] += charge.amount


def get_monthly_spend(store: Store) -> float:
    """Return the dollars spent in the current UTC month."""
    with store.read() as connection:
        return _read_spend(connection, _get_current_month()).total() / MICRODOLLARS_PER_DOLLAR


def get_remaining_budget(store: Store, settings: CrawlSettings) -> float:
    """Return the dollars that remain of `settings.x_dollars_per_month`."""
    return max(0, round(settings.x_dollars_per_month - get_monthly_spend(store), 6))


def _convert_to_microdollars(dollars: float) -> int:
    return round(dollars * MICRODOLLARS_PER_DOLLAR)


def _read_spend(connection: sa.Connection, month: str) -> Counter[str]:
    query = sa.select(spend.c.purpose, spend.c.amount).where(spend.c.month == month)
    return Counter(dict(connection.execute(query).all()))


def _get_current_month() -> str:
    return datetime.now(UTC).strftime("%Y-%m")
