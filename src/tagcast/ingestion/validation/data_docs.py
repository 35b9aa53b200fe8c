"""Writes Data Docs. Great Expectations renders the results, inside a page that needs no network."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.render.renderer import ValidationResultsPageRenderer
from great_expectations.render.view import DefaultJinjaPageView

from tagcast.filesystem import write_atomically
from tagcast.storage.batches import ValidationCheck

# For each kind of page, so that hourly batches do not evict the pages that training runs link to.
MAX_PAGE_COUNT = 500


def write_page(
    file: Path,
    result: ExpectationSuiteValidationResult,
    checks: list[ValidationCheck],
    counts: dict[str, int],
) -> None:
    """Write the page `file`, delete the oldest pages, and update `index.html` in its directory."""
    view = DefaultJinjaPageView(custom_views_directory=str(Path(__file__).parent / "templates"))
    document = ValidationResultsPageRenderer().render(result)
    context = {"name": file.stem, "checks": checks, "counts": counts}
    write_atomically(file, view.render(document, template="tagcast_result.j2", **context))

    pages = [page for kind in ("batch", "snapshot") for page in _prune_pages(file.parent, kind)]
    index = view.env.get_template("tagcast_index.j2").render(pages=sorted(pages, reverse=True))
    write_atomically(file.with_name("index.html"), index)


def _prune_pages(directory: Path, kind: str) -> list[tuple[datetime, str]]:
    """Delete all but the newest pages of `kind`, and return the time and name of each retained."""
    pages = []
    for file in directory.glob(f"{kind}*.html"):
        with suppress(FileNotFoundError):  # another process is pruning
            pages.append((datetime.fromtimestamp(file.stat().st_mtime, UTC), file.stem))
    pages.sort(reverse=True)
    for _, name in pages[MAX_PAGE_COUNT:]:
        (directory / f"{name}.html").unlink(missing_ok=True)
    return pages[:MAX_PAGE_COUNT]
