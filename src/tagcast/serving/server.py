"""The components that one worker's routes share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fastapi import Request

from tagcast.recommender import BEST
from tagcast.services.erasure import clear_erased_copies
from tagcast.serving.access import AccessPolicy
from tagcast.serving.batcher import DraftBatcher
from tagcast.serving.credential_cache import CredentialCache
from tagcast.serving.jobs import call_service
from tagcast.serving.metrics import ServerMetrics
from tagcast.serving.periodic import PeriodicTask
from tagcast.serving.rate_limiter import RateLimiter
from tagcast.serving.reloader import ModelReloader
from tagcast.serving.sessions import SessionSigner
from tagcast.storage.erasure import list_due_erasures
from tagcast.storage.store import Store
from tagcast.workspace.initialization import is_initialized
from tagcast.workspace.paths import Workspace

ERASURE_RETRY_SECONDS = 60


class Server:
    """One worker's state.

    Args:
        model: "best" loads every model of the champion; any other name loads that model only.
        rate_limit_file: The file in which several workers share their rate limits.
    """

    def __init__(
        self,
        workspace: Workspace,
        policy: AccessPolicy,
        model: str = BEST,
        rate_limit_file: Path | None = None,
    ) -> None:
        self.workspace, self.policy = workspace, policy
        self.session_signer = SessionSigner(policy.admin_token)
        self.credentials = CredentialCache(self.get_store)
        self.rate_limiter = RateLimiter(rate_limit_file)
        self.reloader = ModelReloader(workspace, model)
        self.batcher = DraftBatcher(self.reloader)
        self.metrics = ServerMetrics(self.reloader)
        self.erasure_task = PeriodicTask("erasure", self._finish_erasures, ERASURE_RETRY_SECONDS)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Load the champion, if there is one, and run the background threads during the block."""
        with closing(self.rate_limiter), self.reloader.running(), self.erasure_task.running():
            yield

    def get_store(self) -> Store:
        """Return the store. Raises a transient error if its database file is missing."""
        self.reloader.check_database()
        return self.workspace.get_store()

    def _finish_erasures(self) -> None:
        # A host without the workspace's files leaves this to the host that has them.
        if is_initialized(self.workspace.root) and list_due_erasures(self.get_store()):
            call_service(clear_erased_copies, self.workspace)


def get_server(request: Request) -> Server:
    """Return the `Server` of the worker that handles `request`."""
    server: Server = request.app.state.server
    return server
