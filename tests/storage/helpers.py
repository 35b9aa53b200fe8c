import gzip
import io
import random
import zipfile
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import polars as pl
import sqlalchemy as sa

from tagcast.storage.post_frames import INCOMING
from tagcast.storage.schema import metadata, posts

MONDAY = datetime(2024, 3, 4, tzinfo=UTC)
HOURS_PER_WEEK = 168


def create_post(id, text="Hello #World", user="ana", hours=0, **columns):
    created_at = MONDAY + timedelta(hours=hours)
    return {"id": id, "user": user, "created_at": created_at, "text": text} | columns


def create_frame(rows):
    return pl.DataFrame(list(rows), schema={**INCOMING, "shown": pl.List(pl.String)})


def ingest_rows(ingestor, *rows, source="file", **options):
    return ingestor.ingest_chunks([create_frame(rows)], source, **options)


def stage_rows(ingestor, *rows):
    with ingestor.store.write() as connection:
        ingestor.stage_page(connection, "crawl", create_frame(rows))


def get_row_counts(batch):
    return batch.added, batch.updated, batch.unchanged, batch.rejected


def read_texts(store):
    return {(user, id): text for user, id, text in store.read_posts()["user", "id", "text"].rows()}


def count_post_rows(store):
    with store.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(posts))


def get_failed_checks(batch):
    return [check.name for check in batch.checks if check.outcome == "failed"]


def generate_week(week, post_count=300, tagged_share=0.5, user="user", tag=None):
    """Return posts of random words by twenty authors. With `tag`, all are from one day."""
    rng = random.Random(f"{week}{user}{tag}")
    return [
        create_post(
            f"{week}-{tag}-{index}",
            " ".join(f"word{rng.randrange(2000)}" for _ in range(12))
            + (
                f" #{tag or f'tag{rng.randrange(30)}'}" if index < post_count * tagged_share else ""
            ),
            f"{user}{index % 20}",
            hours=HOURS_PER_WEEK * week + rng.random() * (24 if tag else HOURS_PER_WEEK),
        )
        for index in range(post_count)
    ]


FLOOD_TEXT = "win a free phone today just follow this account now #Giveaway"


def generate_flood(week, post_count, start=0, author_count=50):
    """Return copies of `FLOOD_TEXT`, each with one word replaced."""
    rows = []
    for index in range(start, start + post_count):
        words = [*FLOOD_TEXT.split(), f"https://t.co/{index}"]
        words[index % 10] = f"other{index}"
        hours = HOURS_PER_WEEK * week + index / 100
        rows.append(
            create_post(f"flood-{index}", " ".join(words), f"bot{index % author_count}", hours)
        )
    return rows


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def find_files_containing(marker, *directories):
    """Return the files whose name or decompressed content has `marker`, in any case."""
    encodings = [marker.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-32-le")]
    matches = set()
    for file in (
        file for directory in directories for file in directory.rglob("*") if file.is_file()
    ):
        content = (file.name.encode() + _decompress(file.read_bytes())).lower()
        if any(encoded in content for encoded in encodings):
            matches.add(file)
    return matches


def _decompress(data):
    if data.startswith(b"PAR1"):
        return data + str(pl.read_parquet(data).to_dicts()).encode()
    if data.startswith(b"ARROW1"):
        return data + str(pl.read_ipc(data).to_dicts()).encode()
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return data + b"".join(map(archive.read, archive.namelist()))
    for decompress in (gzip.decompress, zlib.decompress):  # zlib for git's objects
        with suppress(OSError, zlib.error):
            return decompress(data)
    return data


def dump_tables(store, *names):
    """Return the rows of the named tables, or of every table."""
    with store.read() as connection:
        tables = [metadata.tables[name] for name in names] or metadata.sorted_tables
        return {
            table.name: sorted(map(repr, connection.execute(table.select()))) for table in tables
        }
