"""Declares a route's OpenAPI operation beside the route."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from marshmallow import Schema

View = TypeVar("View", bound=Callable[..., Any])
Object = dict[str, Any]


def documented(operation_id: str, summary: str, **operation: Any) -> Callable[[View], View]:
    """Attach an operation to a view. The keywords are OpenAPI's own."""

    def attach(view: View) -> View:
        view.__dict__["operation"] = {"operationId": operation_id, "summary": summary, **operation}
        return view

    return attach


def in_query(schema: Schema | type[Schema]) -> Object:
    return {"in": "query", "schema": schema}


def json_response(description: str, schema: object) -> Object:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def error_responses(meanings: Mapping[int, str], schema: type[Schema]) -> Object:
    return {str(status): json_response(text, schema) for status, text in meanings.items()}
