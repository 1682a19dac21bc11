"""The fields of FlowDrop's tables. Each is declared here, and nowhere else in `db`."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple, get_type_hints


class Column(NamedTuple):
    """Declares a field. Its column has the field's own name, or else one of `aliases`."""

    required: bool = False
    integer: bool = False
    # Whether its size has no bound.
    long: bool = False
    # What the text must be, where `doctor` can check it: "JSON" or "a plain word".
    format: str | None = None
    aliases: tuple[str, ...] = ()


_KEY = Column(required=True, integer=True)
_REQUIRED = Column(required=True)
_OPTIONAL = Column()
_NUMBER = Column(integer=True)
_JSON = Column(long=True, format="JSON")
_WORD = Column(format="a plain word")
_TIMES = {"changed": _NUMBER, "created": _NUMBER}

_Text = bytes | None


class Message(NamedTuple):
    """A stored message, with its text as bytes. A NULL number reads as 0."""

    id: Annotated[int, _KEY]
    uuid: Annotated[bytes, _REQUIRED]
    session_id: Annotated[int, _KEY]
    role: Annotated[_Text, _REQUIRED]
    # Drupal's formatted text fields add the suffix.
    content: Annotated[_Text, Column(required=True, long=True, aliases=("content__value",))]
    sequence_number: Annotated[int, _KEY]
    status: Annotated[_Text, _REQUIRED]
    timestamp: Annotated[int, _KEY._replace(aliases=("created",))]
    metadata: Annotated[_Text, _JSON._replace(required=True, aliases=("message_metadata",))]
    node_id: Annotated[_Text, _OPTIONAL]
    execution_id: Annotated[_Text, _OPTIONAL]
    parent_message_id: Annotated[int, _NUMBER]
    hierarchy: Annotated[_Text, _JSON]
    tags: Annotated[_Text, _JSON]
    display: Annotated[_Text, _WORD]
    tool_artifacts: Annotated[_Text, _JSON]
    origin: Annotated[_Text, _WORD]
    # From joined tables.
    parent_uuid: _Text
    root_pipeline_id: _Text
    parent_pipeline_id: _Text


MESSAGE_COLUMNS: Mapping[str, Column] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Message, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}

FIELDS: Mapping[str, Mapping[str, Column]] = {
    "session": {
        "id": _KEY,
        "uuid": _REQUIRED,
        "status": _REQUIRED,
        "uid": _KEY,
        "workflow_id": _REQUIRED,
        "metadata": _JSON,
        "name": _OPTIONAL,
        "changed": _NUMBER,
    },
    "message": MESSAGE_COLUMNS,
    "pipeline": {
        "id": _KEY,
        "parent_pipeline_id": _OPTIONAL,
        "root_pipeline_id": _OPTIONAL,
        "uuid": _OPTIONAL,
        "status": _OPTIONAL,
        "changed": _NUMBER,
        "error_message": Column(aliases=("error_message__value",)),
        "session_id": _OPTIONAL,
        "created": _NUMBER,
    },
    "pipeline_job": {"entity_id": _NUMBER, "job_id_target_id": _NUMBER},
    "job": {"id": _NUMBER, "status": _OPTIONAL, "changed": _NUMBER},
    # Only `erase`, `prune` and `export --by record` read the remaining tables.
    "interrupt": {"id": _NUMBER, "session_id": _OPTIONAL, "pipeline_id": _OPTIONAL, **_TIMES},
    "memory": {"id": _NUMBER, "scope": _OPTIONAL, "scope_id": _OPTIONAL, **_TIMES},
    "checkpoint": {"id": _NUMBER, "thread_id": _OPTIONAL},
    "playground_session": {
        "id": _NUMBER,
        "uuid": _OPTIONAL,
        "uid": _NUMBER,
        "workflow_id": _OPTIONAL,
        "changed": _NUMBER,
    },
    "playground_message": {
        "id": _NUMBER,
        "session_id": _NUMBER,
        "timestamp": _NUMBER._replace(aliases=("created",)),
    },
}
