"""Scores concurrent drafts together, which costs far less than one by one."""

import asyncio
from collections import defaultdict, deque
from typing import Any, NamedTuple

from tagcast.limits import WEAK_SCORE
from tagcast.recommender import BEST, Recommender
from tagcast.serving.reloader import ModelReloader
from tagcast.serving.schemas import SuggestRequest

# The fields of `schemas.SuggestResponse`, without the cost of validating them.
ResponseFields = dict[str, Any]

_LONG_DRAFT_LENGTH = 5_000  # characters
_LONG_DRAFT_INTERVAL_SECONDS = 0.005


class _PendingDraft(NamedTuple):
    draft: SuggestRequest
    future: asyncio.Future[ResponseFields]


class DraftBatcher:
    """Scores drafts on the event loop.

    A batch is whatever was submitted in one iteration of the loop, so no draft waits for others.
    Long drafts are scored one at a time with a pause before each, during which the loop serves
    other clients.
    """

    def __init__(self, reloader: ModelReloader) -> None:
        self._reloader = reloader
        self._batch: list[_PendingDraft] = []
        self._long_drafts: deque[_PendingDraft] = deque()

    def submit(self, draft: SuggestRequest) -> asyncio.Future[ResponseFields]:
        """Return the future response to `draft`. A draft whose future is cancelled is skipped."""
        loop = asyncio.get_running_loop()
        pending = _PendingDraft(draft, loop.create_future())
        if len(draft.text) > _LONG_DRAFT_LENGTH:
            if not self._long_drafts:
                loop.call_later(_LONG_DRAFT_INTERVAL_SECONDS, self._score_next_long_draft)
            self._long_drafts.append(pending)
        else:
            if not self._batch:
                loop.call_soon(self._score_batch)
            self._batch.append(pending)
        return pending.future

    def _score_batch(self) -> None:
        batch, self._batch = self._batch, []
        groups: dict[object, list[_PendingDraft]] = defaultdict(list)
        for pending in batch:
            draft = pending.draft
            if not pending.future.cancelled():
                groups[draft.k, draft.prefix, draft.model, draft.min_score].append(pending)
        for group in groups.values():
            self._score_group(group)

    def _score_next_long_draft(self) -> None:
        while self._long_drafts:
            pending = self._long_drafts.popleft()
            if not pending.future.cancelled():
                self._score_group([pending])
                break
        if self._long_drafts:
            loop = asyncio.get_running_loop()
            loop.call_later(_LONG_DRAFT_INTERVAL_SECONDS, self._score_next_long_draft)

    def _score_group(self, group: list[_PendingDraft]) -> None:
        try:
            drafts = [pending.draft for pending in group]
            responses = _create_responses(self._reloader.recommender, drafts)
        except Exception as error:
            if len(group) == 1:
                group[0].future.set_exception(error)
            else:  # One client's invalid draft must not fail the other clients' requests.
                for pending in group:
                    self._score_group([pending])
            return
        for pending, response in zip(group, responses, strict=True):
            pending.future.set_result(response)


def _create_responses(
    recommender: Recommender, drafts: list[SuggestRequest]
) -> list[ResponseFields]:
    """Score `drafts`, which have equal `k`, `prefix`, `model` and `min_score`."""
    options = drafts[0]
    rankings = recommender.suggest_many(
        [(draft.text, draft.user, draft.at) for draft in drafts],
        k=options.k,
        prefix=options.prefix,
        model=options.model,
        min_score=options.min_score,
    )
    model = options.model or recommender.model
    if model == BEST and recommender.release:
        model = recommender.release.best
    return [
        {
            "suggestions": [
                {"tag": tag, "score": score, "reason": reason} for tag, score, reason in ranking
            ],
            "release": recommender.version,
            "author_known": recommender.knows(draft.user) if draft.user else False,
            "weak_below": WEAK_SCORE if model == "fusion" else None,
        }
        for draft, ranking in zip(drafts, rankings, strict=True)
    ]
