"""Adds and removes the crawl sources of `params.yaml`, and preserves the file's comments."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import CollectionNode, MappingNode

from tagcast.errors import ConflictError, NotFoundError, TagcastError
from tagcast.filesystem import write_atomically
from tagcast.ingestion.crawlers.settings import Source
from tagcast.workspace.paths import Workspace


def add_source(workspace: Workspace, fields: Mapping[str, Any]) -> Source:
    """Validate `fields` as a `Source`, append them to `sources`, and return the source.

    Raises:
        TagcastError: `fields` is invalid, or `params.yaml` is.
        ConflictError: A source of the same name exists.
    """
    try:
        source = Source.model_validate(fields)
    except ValidationError as error:
        messages = (
            ": ".join([*map(str, item["loc"][:1]), item["msg"].removeprefix("Value error, ")])
            for item in error.errors()
        )
        raise TagcastError("; ".join(messages)) from None
    with _edit_sources(workspace) as entries:
        if any(entry["name"] == source.name for entry in entries):
            raise ConflictError(f"a source named {source.name!r} already exists")
        entry = CommentedMap(source.model_dump(mode="json", exclude_defaults=True))
        entry.fa.set_flow_style()
        entries.append(entry)
    return source


def remove_source(workspace: Workspace, name: str) -> None:
    """Remove the source `name`. Its posts stay. Raises `NotFoundError` if it does not exist."""
    with _edit_sources(workspace) as entries:
        names = [entry["name"] for entry in entries]
        if name not in names:
            raise NotFoundError(f"no source is named {name!r}")
        del entries[names.index(name)]


@contextmanager
def _edit_sources(workspace: Workspace) -> Iterator[CommentedSeq]:
    """Yield the `sources` list, and write `params.yaml` if the block succeeds."""
    params_file = workspace.root / "params.yaml"
    if not params_file.exists():
        raise TagcastError(f"{params_file} does not exist: edit sources on the workspace's host")
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    with workspace.lock("params"):
        workspace.read_params()  # Raises a clear error if the file is invalid.
        # ruamel.yaml attaches the next section's comment to the last source, and would delete
        # it with that source. So only the lines of `sources` go through the round trip.
        lines = [f"{line}\n" for line in params_file.read_text("utf-8").rstrip("\n").split("\n")]
        start, end = _find_sources_section(lines)
        section = yaml.load("".join(lines[start:end])) or CommentedMap()
        section["sources"] = section.get("sources") or CommentedSeq()
        yield section["sources"]
        output = io.StringIO()
        yaml.dump(section, output)
        lines[start:end] = [output.getvalue()]
        write_atomically(params_file, "".join(lines))


def _find_sources_section(lines: list[str]) -> tuple[int, int]:
    """Return the line range [start, end) of `sources`, or an empty range at the end of `lines`."""
    document = YAML().compose("".join(lines))
    for key, node in document.value if document else ():
        if key.value == "sources":
            while isinstance(node, CollectionNode) and not node.flow_style:
                node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
            last_node = node if node.value != "" else key
            return key.start_mark.line, last_node.end_mark.line + bool(last_node.end_mark.column)
    return len(lines), len(lines)
