import json

import pytest

from tests.models.golden import GOLDEN_FILE, compute_outputs


def test_each_model_gives_its_golden_outputs():
    actual, expected = compute_outputs(), json.loads(GOLDEN_FILE.read_text())
    assert list(actual) == list(expected)
    for model in expected:
        assert list(map(list, actual[model])) == list(map(list, expected[model])), model
        assert actual[model] == [pytest.approx(scores, abs=1e-3) for scores in expected[model]]
