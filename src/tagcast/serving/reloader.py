"""Synchronizes a server's recommender with the decision log, the store and params.yaml.

One thread polls the store, and applies tag rules, erasures and new posts to the loaded
recommender. Another loads its replacement, which can take minutes if model state is rebuilt.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Condition, Lock
from typing import NamedTuple

from tagcast.errors import TagcastError, TransientError
from tagcast.models.batch import Post
from tagcast.models.state import ModelState
from tagcast.recommender import BEST, Recommender, load_champion
from tagcast.serving.periodic import PeriodicTask
from tagcast.storage.store import Store, StoreState
from tagcast.workspace.params import Params
from tagcast.workspace.paths import Workspace

POLL_SECONDS = 0.25
LOAD_RETRY_SECONDS = 10.0
# Requests wait while posts are observed, so each chunk takes only a few milliseconds.
_POST_CHUNK_SIZE = 32
_JOIN_TIMEOUT_SECONDS = 5

logger = logging.getLogger(__name__)


class _ModelKey(NamedTuple):
    """Identifies what a recommender was loaded from. Another key needs another load."""

    store_id: str
    checkpoint: str
    removed_at: int


@dataclass
class _LoadedModel:
    """A recommender, and how much of the store has been applied to it."""

    recommender: Recommender
    key: _ModelKey
    restricted_at: int  # The `removed_at` up to which removed tags are absent or hidden.
    policy_state: StoreState | None = None
    backlog: Iterator[int] | None = None

    def apply_changes(self, store: Store, state: StoreState) -> bool:
        """Apply policies and removals, then new posts for up to `POLL_SECONDS`.

        Returns:
            False if posts remain. A long import takes many calls, so that it delays no rule.
        """
        if state != self.policy_state:
            self.recommender.reload_policies(store)
            self.policy_state = state
        if state.removed_at > self.restricted_at:
            self.backlog = None  # It was read before the removal.
            self.recommender.restrict_tags(store.list_tags())
            self.restricted_at = state.removed_at
        backlog, self.backlog = self.backlog, None
        deadline = time.monotonic() + POLL_SECONDS
        while backlog or self.recommender.revision < state.revision <= store.get_revision():
            backlog = backlog or self.recommender.observe_new_posts(store, _POST_CHUNK_SIZE)
            if any(time.monotonic() > deadline for _ in backlog):
                self.backlog = backlog
                return False
            backlog = None
        return True


class ModelReloader:
    """Holds the champion's recommender. After any error it stays loaded, and `problem` says why.

    Attributes:
        params: The last valid content of params.yaml.
        store_read_at: The time of the last successful read of the store.
    """

    def __init__(self, workspace: Workspace, model: str = BEST) -> None:
        self._workspace, self._model_name = workspace, model
        self.params = Params()
        self.store_read_at: datetime | None = None
        self._params_mtime_ns: int | None = None
        self._database_inode: int | None = None
        self._errors: dict[str, str] = {}
        self._model: _LoadedModel | None = None
        self._model_lock = Lock()  # Held while `_model` is updated or replaced.
        self._polled_state: StoreState | None = None
        self._applied_changes = 0  # The store's `changes` counter, as far as `_model` shows it.
        self._changes_applied = Condition()
        self._failed_key: _ModelKey | None = None
        self._retry_after = self._rebuild_after = 0.0  # In `time.monotonic` seconds.
        self._poll_task = PeriodicTask("poll-store", self._poll_store, POLL_SECONDS)
        self._load_task = PeriodicTask("load-champion", self._reload_champion, LOAD_RETRY_SECONDS)

    @property
    def loaded(self) -> Recommender | None:
        """The recommender, or None before the first release is loaded."""
        return self._model.recommender if self._model else None

    @property
    def recommender(self) -> Recommender:
        """The recommender. Raises `TransientError` before the first release is loaded."""
        if self._model is None:
            raise TransientError(self.problem or "the champion is still loading")
        return self._model.recommender

    @property
    def problem(self) -> str | None:
        """The message of the oldest unresolved error, if there is one."""
        return next(iter(self._errors.copy().values()), None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Synchronize once, then run both background threads during the block."""
        self.synchronize()
        with (
            self._load_task.running(_JOIN_TIMEOUT_SECONDS),
            self._poll_task.running(_JOIN_TIMEOUT_SECONDS),
        ):
            yield

    def synchronize(self) -> None:
        """Poll the store and load the champion in this thread, before the others start."""
        self._poll_store()
        self._reload_champion()

    def wait_for_sync(self, timeout_seconds: float = 1.0) -> None:
        """Wait until committed writes have been applied, or until `timeout_seconds` have passed."""
        changes = self._workspace.get_store().get_state().changes
        self._poll_task.trigger()
        with self._changes_applied:
            self._changes_applied.wait_for(
                lambda: self._applied_changes >= changes, timeout_seconds
            )

    def check_database(self) -> None:
        """Raise `TransientError` if the SQLite file is missing, and reconnect if it was replaced.

        Open connections would otherwise continue to use the unlinked file.
        """
        file = self._workspace.get_store().file
        if file is None:
            return
        try:
            inode = file.stat().st_ino
        except FileNotFoundError:
            raise TransientError(
                f"the database {file} is missing; move it back, or restore a backup"
            ) from None
        previous_inode, self._database_inode = self._database_inode, inode
        if previous_inode not in (None, inode):
            self._workspace.close()

    def _poll_store(self) -> None:
        self._reload_params()
        with self._record_errors("store"), self._model_lock:
            self.check_database()
            store, model = self._workspace.get_store(), self._model
            state = store.get_state()
            self.store_read_at = datetime.now(UTC)
            if model and model.key.store_id != state.store_id:
                model = None  # The store was replaced, so its revisions do not apply.
            if model is None or model.apply_changes(store, state):
                with self._changes_applied:
                    self._applied_changes = state.changes
                    self._changes_applied.notify_all()
            else:
                self._poll_task.trigger()
            is_rebuild_pending = model is not None and model.key.removed_at != state.removed_at
            if state != self._polled_state or is_rebuild_pending:
                self._polled_state = state
                self._load_task.trigger()

    def _reload_params(self) -> None:
        file = self._workspace.root / "params.yaml"
        mtime_ns = file.stat().st_mtime_ns if file.exists() else None
        if mtime_ns != self._params_mtime_ns:
            self._params_mtime_ns = mtime_ns
            with self._record_errors("params"):
                self.params = self._workspace.read_params()

    def _reload_champion(self) -> None:
        if "store" in self._errors:
            return
        with self._record_errors("release"):
            self.check_database()
            model = self._model
            observed_revision = model.recommender.revision if model else 0
            state = self._workspace.get_store().get_state()
            decision_log = self._workspace.get_decision_log()
            if (decision := decision_log.get_latest()) and decision.champion is None:
                self._model = None  # An erasure that leaves no posts retires every release.
            champion = decision_log.get_champion()
            key = _ModelKey(state.store_id, champion.checkpoint, state.removed_at)
            was_restored = observed_revision > state.revision
            if model and model.key == key and not was_restored:
                return
            start_time = time.monotonic()
            if key == self._failed_key and start_time < self._retry_after:
                raise TagcastError(self._errors.get("release", "the champion does not load"))
            is_rebuild = model and model.key[:2] == key[:2] and not was_restored
            if is_rebuild and start_time < self._rebuild_after:
                return
            try:
                self._replace_model(key)
            except Exception:
                self._failed_key, self._retry_after = key, time.monotonic() + LOAD_RETRY_SECONDS
                raise
            self._failed_key = None
            if is_rebuild:  # A stream of removals keeps this thread busy half the time at most.
                self._rebuild_after = 2 * time.monotonic() - start_time

    def _replace_model(self, key: _ModelKey) -> None:
        """Load the champion, apply what changed meanwhile, and only then serve from it."""
        store, name = self._workspace.get_store(), self._model_name
        recommender = load_champion(self._workspace, name, others=name == BEST)
        _warm_up_kernels(recommender)
        model = _LoadedModel(recommender, key, restricted_at=key.removed_at)
        while not model.apply_changes(store, store.get_state()):
            pass
        with self._model_lock:
            model.apply_changes(store, store.get_state())
            self._model = model
        logger.info("Serving release %s (%s).", recommender.version, recommender.model)

    @contextmanager
    def _record_errors(self, component: str) -> Iterator[None]:
        """Suppress and log the block's error, and keep its message until the block succeeds."""
        try:
            yield
        except Exception as error:
            is_expected = isinstance(error, TagcastError)
            message = str(error) if is_expected else f"unexpected {type(error).__name__}"
            if self._errors.get(component) != message:
                logger.warning("%s", message, exc_info=not is_expected)
            self._errors[component] = message
        else:
            self._errors.pop(component, None)


def _warm_up_kernels(recommender: Recommender) -> None:
    """Compiled code loads at its first call, which no request should wait for."""
    state = recommender.state
    post = Post("1", "a", 1e9, "first words", ["tag"], "first words #tag")
    ModelState(state.weights, state.models).learn([post])
    for model in state.models:
        recommender.suggest("first words #tag", model=model)
        recommender.suggest("first words", prefix="t", model=model)
