"""How a message looks in the poll."""

from datetime import tzinfo
from typing import Any

from marshmallow import fields

from schemas.common.base import DictSchema
from schemas.common.metadata import split_metadata
from schemas.common.stored import StoredMessage, json_value, text, to_datetime
from schemas.flowdrop.labels import HierarchyItemSchema, TagSchema, sanitize_labels

UUID = {"format": "uuid"}
DATE_TIME = {"format": "date-time"}


class MessageSchema(DictSchema):
    """Roles, statuses and display hints are published as stored, so none has an enum."""

    id = fields.String(required=True, metadata=UUID)
    sessionId = fields.String(required=True, metadata=UUID)
    role = fields.String(required=True, allow_none=True)
    content = fields.String(required=True)
    timestamp = fields.String(required=True, metadata=DATE_TIME)
    status = fields.String(required=True, allow_none=True)
    sequenceNumber = fields.Integer(required=True)
    nodeId = fields.String(required=True, allow_none=True)
    metadata = fields.Dict(required=True)
    hierarchy = fields.Nested(HierarchyItemSchema, many=True)
    tags = fields.Nested(TagSchema, many=True)
    display = fields.String()
    toolArtifacts = fields.Raw()
    origin = fields.String()
    parentMessageId = fields.String(metadata=UUID)
    executionId = fields.String()
    rootPipelineId = fields.String()
    parentPipelineId = fields.String()


class MessageStatusSchema(MessageSchema):
    class Meta:
        fields = ("id", "status", "sequenceNumber", "timestamp")


def message_values(
    row: StoredMessage, session_uuid: str, zone: tzinfo, hidden: frozenset[str]
) -> dict[str, Any]:
    """What either schema dumps. A column that is set outranks the metadata key."""
    metadata, lifted = split_metadata(row.metadata, hidden)
    artifacts = row.role == b"assistant" and (
        json_value(row.tool_artifacts)
        or lifted.get("toolArtifacts")
        or lifted.get("tool_artifacts")
    )
    optional = {
        "hierarchy": sanitize_labels(json_value(row.hierarchy) or lifted.get("hierarchy")),
        "tags": sanitize_labels(json_value(row.tags) or lifted.get("tags")),
        "display": text(row.display) or _word(lifted.get("display")),
        "toolArtifacts": artifacts,
        "origin": text(row.origin) or _word(lifted.get("origin")),
        "parentMessageId": text(row.parent_uuid),
        "executionId": text(row.execution_id),
        "rootPipelineId": text(row.root_pipeline_id),
        "parentPipelineId": text(row.parent_pipeline_id),
    }
    return {
        "id": text(row.uuid),
        "sessionId": session_uuid,
        "role": text(row.role),
        "content": text(row.content) or "",
        # The cut drops the seconds of a historic offset, as PHP does.
        "timestamp": to_datetime(row.timestamp, zone).isoformat()[:25],
        "status": text(row.status),
        "sequenceNumber": row.sequence_number,
        "nodeId": text(row.node_id),
        "metadata": metadata,
        **{key: value for key, value in optional.items() if value},
    }


def _word(value: object) -> str | None:
    return value if isinstance(value, str) else None
