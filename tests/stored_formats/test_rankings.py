"""The rankings of a stored release, against those of the tagcast that stored it."""

import json
import tarfile
from datetime import UTC, datetime

import pytest

import tagcast
from tests.stored_formats.make import DIRECTORY


def test_a_release_of_format_1_ranks_as_it_did(tmp_path):
    with tarfile.open(DIRECTORY / "1.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    for case in map(json.loads, (DIRECTORY / "1-rankings.jsonl").read_text().splitlines()):
        # Fusion lacks AMEN's term and two features, and withholds other authors' own tags.
        k, tolerance = (4, 0.05) if case["model"] == "fusion" else (8, 1e-4)
        expected = dict(list(case["ranking"].items())[:k])
        suggestions = tagcast.load(tmp_path, case["model"]).suggest(
            case["text"], case["user"], k, datetime(2024, 1, 22, tzinfo=UTC)
        )
        assert [it.tag for it in suggestions] == list(expected), case
        assert {it.tag: it.score for it in suggestions} == pytest.approx(expected, abs=tolerance)
