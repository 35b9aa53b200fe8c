import os
from pathlib import Path

import pytest
from hypothesis import settings

from tagcast.cpu import configure_threads

pytest_plugins = ["tests.workspaces"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These directories' tests need no compiled model.
MODEL_FREE_DIRECTORIES = {"crawlers", "files", "storage", "text"}
# `make test-quick` skips the tests that have the marker `integration`, one of these fixtures, or a
# path under tests/ that starts with one of these prefixes.
INTEGRATION_FIXTURES = {"browser", "reference_data", "trained_workspace"}
INTEGRATION_PATHS = (
    "crawlers/test_kills",
    "evaluation/test_experiments",
    "files/test_fuzzing",
    "models/amen/test_training",
    "models/fusion/test_writing",
    "models/test_registries",
    "monitoring/test_rollback",
    "orchestration/",
    "pipeline/test_demo",
    "pipeline/test_faults",
    "pipeline/test_retention",
    "pipeline/test_small_inputs",
    "storage/test_validation",
    "stored_formats/",
)

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
configure_threads()


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "integration: trains models, or runs other systems or processes"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark integration tests, and sort modules with trained workspaces first, model-free ones last.

    xdist's workers start at different indices of the list, so one trains and fills numba's cache
    while the others run model-free tests.
    """
    prefixes = tuple(str(Path(__file__).parent) + "/" + path for path in INTEGRATION_PATHS)
    for item in items:
        if INTEGRATION_FIXTURES & set(item.fixturenames) or str(item.path).startswith(prefixes):
            item.add_marker("integration")
    trained = {item.path for item in items if "trained_workspace" in item.fixturenames}
    items.sort(
        key=lambda item: (item.path not in trained, item.path.parent.name in MODEL_FREE_DIRECTORIES)
    )


@pytest.fixture(scope="session")
def reference_data():
    """The directory with real `samples/` and `yardstick/`, which the project may not ship."""
    directory = os.environ.get("TAGCAST_REFERENCE_DATA")
    if not directory:
        pytest.skip("TAGCAST_REFERENCE_DATA is not set")
    return Path(directory)
