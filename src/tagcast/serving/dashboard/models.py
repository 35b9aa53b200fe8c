"""The Models page: a comparison of the models, AMEN's memory and PM-HRec's patterns."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, cast

import polars as pl
from fastapi import APIRouter, Form, Query, Request, Response

from tagcast.limits import MAX_NAME_LENGTH, MAX_TEXT_LENGTH
from tagcast.models.pmhrec.model import PmHRec
from tagcast.recommender import Recommender
from tagcast.releases.records import Candidate
from tagcast.services.authors import get_newest_draft, list_recent_authors
from tagcast.serving.dashboard.charts import Chart, create_chart, create_series
from tagcast.serving.dashboard.decisions import list_visible_decisions
from tagcast.serving.dashboard.forms import TextField
from tagcast.serving.dashboard.rendering import MODEL_TITLES, get_load_error, render_page
from tagcast.serving.server import get_server
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings

if TYPE_CHECKING:
    from tagcast.models.amen.model import Amen

_COLOR_INDICES = {"fusion": 1, "amen": 2, "pmhrec": 3, "recent": 0}
_DECISION_LIMIT = 100
_PATTERN_LIMIT = 15

router = APIRouter(prefix="/models")


@router.get("")
def show_models(
    request: Request,
    search_text: Annotated[str, Query(alias="find", max_length=MAX_NAME_LENGTH)] = "",
    min_tags: Annotated[int, Query(ge=1, le=3)] = 1,
) -> Response:
    """Render the page, with the patterns of at least `min_tags` tags that match `search_text`."""
    server = get_server(request)
    store, recommender = server.workspace.get_store(), server.reloader.loaded
    candidates_by_run = {
        decision.run_id: decision.candidate
        for decision in reversed(list_visible_decisions(store, _DECISION_LIMIT))
        if decision.run_id and decision.candidate
    }
    release = recommender.release if recommender else None
    patterns, pattern_count = _search_patterns(recommender, search_text, min_tags)
    authors = list_recent_authors(store)
    draft = get_newest_draft(store, authors[0]) if authors else ""
    return render_page(
        request,
        "models.html",
        recommender=recommender,
        load_error=get_load_error(server),
        champion=candidates_by_run.get(release.run_id) if release else None,
        comparison_chart=_create_comparison_chart(list(candidates_by_run.values())),
        color_indices=_COLOR_INDICES,
        search_text=search_text,
        min_tags=min_tags,
        patterns=patterns,
        pattern_count=pattern_count,
        authors=authors,
        draft=draft,
        memory=_inspect_memory(recommender, authors[0], draft) if recommender and authors else None,
    )


@router.post("/author")
def show_author_memory(
    request: Request,
    user: TextField = "",
    text: Annotated[str, Form(max_length=MAX_TEXT_LENGTH)] = "",
) -> Response:
    """Render the HTML fragment that shows how the draft `text` reads the memory of `user`."""
    memory = _inspect_memory(get_server(request).reloader.recommender, user, text)
    return render_page(request, "author_memory.html", memory=memory)


def _create_comparison_chart(candidates: list[Candidate]) -> Chart | None:
    """Plot each model's Hits@5. Of several candidates for one period, the last one is used."""
    scores = {candidate.learned_until: candidate.hits_at_5 for candidate in candidates}
    times = sorted(scores)
    series = [
        create_series(MODEL_TITLES[name], index, times, [scores[time].get(name) for time in times])
        for name, index in _COLOR_INDICES.items()
    ]
    return create_chart("lines", series, is_percentage=True)


def _search_patterns(
    recommender: Recommender | None, search_text: str, min_tags: int
) -> tuple[list[dict[str, Any]] | None, int]:
    """Return the first matching patterns (None if PM-HRec is not loaded) and the match count."""
    model = recommender.state.models.get("pmhrec") if recommender else None
    if recommender is None or not isinstance(model, PmHRec):
        return None, 0
    terms = pl.concat_list("tags", "keywords").list.join(" ")
    matches = model.patterns.filter(
        terms.str.contains(normalize_tag(search_text.strip().lstrip("#")), literal=True),
        pl.col("tags").list.len() >= min_tags,
    )
    interactions, rows = recommender.state.interactions, matches.head(_PATTERN_LIMIT).to_dicts()
    with recommender.lock:
        for row in rows:
            tag_ids = interactions.tags.find(hash_strings(row["tags"]))
            row["tags"] = [
                interactions.spellings.display_names[tag_id] if tag_id >= 0 else tag
                for tag, tag_id in zip(row["tags"], tag_ids, strict=True)
            ]
    return rows, len(matches)


def _inspect_memory(recommender: Recommender, user: str, text: str) -> dict[str, Any] | None:
    amen = cast("Amen | None", recommender.state.models.get("amen"))
    author = recommender.resolve_author(user)
    with recommender.lock:
        memory = amen.inspect(author, text, nearest=3) if amen and author else None
    if memory is None:
        return None
    display_names = recommender.state.interactions.spellings.display_names
    cells = [
        {
            "attention": cell.attention,
            "time": None if cell.time is None else datetime.fromtimestamp(cell.time, UTC),
            "similarity": cell.similarity,
            "tags": [display_names[tag_id] for tag_id, _ in cell.tags],
        }
        for cell in memory.cells
    ]
    return {"gate": memory.gate, "cells": cells}
