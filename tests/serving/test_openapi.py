"""The OpenAPI description: its pinned names, and requests that Schemathesis generates from it."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.serving.servers import AUTH_HEADERS, run_test_server
from tests.workspaces import copy_workspace

OPERATIONS = [
    ("POST", "/v1/suggest"),
    ("POST", "/v1/suggest/batch"),
    ("GET", "/api/v2/search"),
    ("POST", "/v1/posts"),
    ("DELETE", "/v1/posts"),
    ("DELETE", "/v1/users/{user}"),
    ("PUT", "/v1/tag-rules/{tag}"),
    ("DELETE", "/v1/tag-rules/{tag}"),
]
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def description(trained_workspace, tmp_path_factory, erasure_task_disabled):
    workspace = copy_workspace(trained_workspace, tmp_path_factory.mktemp("fuzzed") / "workspace")
    with run_test_server(workspace) as client:
        yield schemathesis.openapi.from_url(f"{client.url}/openapi.json")


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_request_causes_a_server_error(description, method, path, mode):
    @given(description[path][method].as_strategy(mode))
    @settings(max_examples=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    def check_case(case):
        case.call_and_validate(headers=AUTH_HEADERS, checks=CHECKS, timeout=120)

    check_case()


def test_other_operations_take_no_input(description):
    labels = {result.ok().label for result in description.get_all_operations()}
    labels -= {" ".join(operation) for operation in OPERATIONS}
    assert labels == {"GET /healthz", "GET /readyz", "GET /metrics", "GET /v1/tag-rules"}


def test_names_that_generated_clients_use_are_stable(description):
    schemas = description.raw_schema["components"]["schemas"]
    names = "Answer Answers Draft Drafts Erased NewPost NewPosts Problem Rejection Stored Suggested"
    assert [schemas[name]["title"] for name in names.split()] == names.split()
    paths = description.raw_schema["paths"].values()
    assert {operation["operationId"] for path in paths for operation in path.values()} >= {
        "suggest_v1_suggest_post",
        "suggest_batch_v1_suggest_batch_post",
        "add_posts_v1_posts_post",
        "erase_author_v1_users__user__delete",
        "health_healthz_get",
        "readiness_readyz_get",
        "metrics_metrics_get",
    }
