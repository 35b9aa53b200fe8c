"""Bluesky's account export: the account's repository as a CAR file, which is decoded in memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import libipld
import polars as pl

from tagcast.ingestion.files.context import ReadContext
from tagcast.ingestion.files.errors import ReadError
from tagcast.ingestion.files.members import Member, split_into_chunks
from tagcast.ingestion.formats.base import FileFormat
from tagcast.ingestion.formats.bluesky import POST_COLLECTION, parse_repository_record
from tagcast.ingestion.formats.rows import (
    MALFORMED,
    Json,
    create_incoming_frame,
    parse_record_safely,
)

# The header's length is followed by a CBOR map of two entries, whose first key is "roots".
_HEADER_START = b"\xa2\x65roots"


def _read_repository(member: Member, context: ReadContext) -> Iterator[pl.DataFrame]:
    with member.open() as stream:
        content = stream.read()
    try:
        header, blocks = libipld.decode_car(content)
        commit = blocks[header["roots"][0]]
        records = {
            f"at://{commit['did']}/{key}": blocks[cid]
            for key, cid in _iter_tree_entries(blocks, commit["data"])
            if key.startswith(f"{POST_COLLECTION}/")
        }
    except (*MALFORMED, RecursionError):
        raise ReadError("the CAR file is corrupt or incomplete. Download it again") from None
    for uris in split_into_chunks(enumerate(sorted(records), 1), lambda item: 0):
        rows = []
        for number, uri in uris:
            if row := parse_record_safely(parse_repository_record, uri, records[uri], context):
                row.line = number
                rows.append(row)
        yield create_incoming_frame(rows)


def _iter_tree_entries(blocks: Mapping[Any, Json], root_cid: Any) -> Iterator[tuple[str, Any]]:
    """Yield the key and the record's CID of each entry of a Merkle Search Tree, in any order."""
    pending_cids, visited_cids = [root_cid], {None}
    while pending_cids:
        if (cid := pending_cids.pop()) in visited_cids:
            continue
        visited_cids.add(cid)
        node, key = blocks[cid], b""
        pending_cids.append(node["l"])
        for entry in node["e"]:
            # Each key shares its first `p` bytes with the previous key of the node.
            key = key[: entry["p"]] + entry["k"]
            pending_cids.append(entry["t"])
            yield key.decode(), entry["v"]


REPOSITORY = FileFormat(
    "Bluesky export",
    suffixes=(".car",),
    matches=lambda member: _HEADER_START in member.read_head(10),
    read=_read_repository,
)
