"""A message as the poll publishes it."""

from datetime import tzinfo
from typing import Any

from marshmallow import fields

from schemas.common.base import DictSchema, StoredText
from schemas.common.limits import OMITTED, check_omitted, size_limit
from schemas.common.metadata import split_metadata
from schemas.common.stored import StoredMessage, iso_time, read_json, text
from schemas.flowdrop.labels import (
    LABEL_KEYS,
    MAX_LABELS,
    HierarchyItemSchema,
    TagSchema,
    sanitize_labels,
)

UUID = {"format": "uuid"}
DATE_TIME = {"format": "date-time"}


def known_values(*values: str) -> dict[str, Any]:
    """Describe a field that is published as stored. An enum would forbid other values."""
    listed = ", ".join(f"`{value}`" for value in values)
    return {"description": f"Known values: {listed}. Others may occur.", "examples": list(values)}


class MessageSchema(DictSchema):
    id = StoredText(attribute="uuid", required=True, metadata=UUID)
    sessionId = StoredText(attribute="session_uuid", required=True, metadata=UUID)
    role = StoredText(
        required=True, allow_none=True, metadata=known_values("user", "assistant", "system", "log")
    )
    content = StoredText(required=True)
    timestamp = StoredText(required=True, metadata=DATE_TIME)
    status = StoredText(
        required=True,
        allow_none=True,
        metadata=known_values("pending", "processing", "completed", "failed"),
    )
    sequenceNumber = fields.Integer(attribute="sequence_number", required=True)
    nodeId = StoredText(attribute="node_id", required=True, allow_none=True)
    metadata = fields.Dict(required=True)
    hierarchy = fields.Nested(HierarchyItemSchema, many=True)
    tags = fields.Nested(TagSchema, many=True)
    display = StoredText(metadata=known_values("bubble", "log", "notice", "card", "hidden"))
    toolArtifacts = fields.Raw(attribute="tool_artifacts")
    origin = StoredText()
    parentMessageId = StoredText(attribute="parent_uuid", metadata=UUID)
    executionId = StoredText(attribute="execution_id")
    rootPipelineId = StoredText(attribute="root_pipeline_id")
    parentPipelineId = StoredText(attribute="parent_pipeline_id")


class MessageStatusSchema(MessageSchema):
    class Meta:
        fields = ("id", "status", "sequenceNumber", "timestamp")


class ExportedMessageSchema(MessageSchema):
    workflow = fields.String(required=True, allow_none=True)
    sessionName = fields.String(required=True, allow_none=True)
    owner = fields.Raw(required=True)


def message_values(
    row: StoredMessage, session_uuid: str, zone: tzinfo, hidden: frozenset[str]
) -> dict[str, Any]:
    """Return what `MessageSchema` dumps. A column that is set outranks the metadata key.

    The metadata lists any field that is past a limit, under OMITTED.
    """
    values = row._asdict()
    values["timestamp"] = iso_time(values["timestamp"], zone)
    values["metadata"], lifted, is_omitted = split_metadata(values["metadata"], hidden)
    omitted = ["metadata"] if is_omitted else []
    values["session_uuid"] = session_uuid
    values["content"] = values["content"] or ""
    for key in ("display", "origin"):
        if not values[key] and isinstance(lifted.get(key), str):
            values[key] = lifted[key]
    for key in LABEL_KEYS:
        labels, is_omitted = read_json(values.pop(key))
        labels = labels or lifted.get(key)
        if isinstance(labels, list) and len(labels) > size_limit(MAX_LABELS):
            labels, is_omitted = labels[:MAX_LABELS], True
        if is_omitted:
            omitted.append(key)
        if labels := sanitize_labels(key, labels):
            values[key] = labels
    stored = values.pop("tool_artifacts")
    if values["role"] == b"assistant":
        artifacts, is_omitted = read_json(stored)
        if is_omitted:
            omitted.append("toolArtifacts")
        if artifacts := artifacts or lifted.get("toolArtifacts") or lifted.get("tool_artifacts"):
            values["tool_artifacts"] = artifacts
    if omitted:
        check_omitted(text(values["uuid"]), omitted)
        values["metadata"][OMITTED] = omitted
    return values
