import pytest
from ruamel.yaml import YAML

from tagcast.errors import TagcastError
from tagcast.models.settings import ModelSettings
from tagcast.workspace.params import Params, read_params
from tagcast.workspace.pipeline_file import read_template


@pytest.fixture
def parse_params(tmp_path):
    def parse(text, overrides=None):
        file = tmp_path / "params.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_params(file, overrides)

    return parse


def test_the_template_holds_the_defaults(parse_params):
    assert parse_params(read_template("params.yaml")).model_dump() == Params().model_dump()


def test_every_model_parameter_is_listed_so_that_dvc_can_set_it():
    listed = YAML(typ="safe").load(read_template("params.yaml"))
    for section, keys in ModelSettings().model_dump().items():
        assert set(listed[section]) == set(keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gate: {margn: 1}", r"gate.margn is not a parameter \(did you mean margin\?\)"),
        ("pmrec: {k: 1}", r"pmrec is not a parameter \(did you mean pmhrec\?\)"),
        ("pmrec:", "pmrec is not a parameter"),
        ("pmhrec: {kk: null}", "pmhrec.kk is not a parameter"),
        ("pmhrec: {k: -1}", "pmhrec.k: Input should be greater than 0"),
        ("gate: {margin: .nan}", "gate.margin"),
        ("gate: 3", "gate: Input should be a valid dictionary"),
        ("period_days: 1\nperiod_days: 2", "repeats a key at line 2"),
        ("gate:\n\tmargin: 1", "not valid YAML at line 2"),
        ("- a", "must hold sections"),
        (b"\xe9: 1", "not valid YAML"),
        (
            "sources: [{name: a, platform: x, accounts: b}, {name: a, platform: x, accounts: c}]",
            "two sources are named a",
        ),
    ],
)
def test_an_invalid_file_gets_a_message_that_names_the_problem(parse_params, text, message):
    with pytest.raises(TagcastError, match=message):
        parse_params(text)


@pytest.mark.parametrize(
    "text",
    [
        "sources: [{name: a, platform: x, accounts: b, token: s3cret}]",
        "period_days: s3cret",
        "token: 's3cret",
    ],
)
def test_no_message_quotes_a_value(parse_params, text):
    with pytest.raises(TagcastError) as caught:
        parse_params(text)
    assert "s3cret" not in str(caught.value)


def test_a_byte_order_mark_and_crlf_line_endings_are_accepted(parse_params):
    assert parse_params("\ufeffgate:\r\n  margin: 2e-2\r\nwindows:\r\n").gate.margin == 0.02


def test_overrides_replace_single_keys(parse_params):
    params = parse_params("fusion: {width: 8, epochs: 3}", {"fusion": {"epochs": 1}})
    assert (params.fusion.width, params.fusion.epochs) == (8, 1)
