"""FlowDrop's published contract as a JSON Schema, written apart from the marshmallow schemas."""

import json
from datetime import datetime
from pathlib import Path

from jsonschema import Draft202012Validator, FormatChecker

_SCHEMA = json.loads(Path(__file__).with_name("contract.json").read_text())
_FORMATS = FormatChecker(["uuid"])


@_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value):
    return datetime.strptime(value, "%Y-%m-%dT%H:%M:%S%z")


def check(body, kind="page"):
    schema = _SCHEMA | {"$ref": f"#/$defs/{kind}"}
    Draft202012Validator(schema, format_checker=_FORMATS).validate(body)
