"""The OpenAPI description, made from the routes' own declarations."""

import inspect
import math
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from hpq_server import shapes
from hpq_server.http.endpoints import Endpoint
from hpq_server.http.wire import MSGPACK

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"image": {"type": "array", "items": _FILE}}, "required": ["image"]}


def describe(endpoints: Iterable[Endpoint], request_type: type, has_token: bool) -> dict[str, Any]:
    """The OpenAPI document. `request_type` is the body of a route that takes tensors."""
    endpoints = list(endpoints)
    replies = [endpoint.returns for endpoint in endpoints if not isinstance(endpoint.returns, str)]
    types = list(dict.fromkeys([shapes.Error, request_type, *replies]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    bodies = {
        "images": {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
        "tensors": {"application/json": {"schema": schemas[request_type]}},
    }

    def content(returns: Any) -> dict[str, Any]:
        if isinstance(returns, str):
            return {returns.partition(";")[0]: {}}
        return {media: {"schema": schemas[returns]} for media in ("application/json", MSGPACK)}

    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        path, method = endpoint.path, endpoint.method.lower()
        paths.setdefault(path, {})[method] = {
            "operationId": re.sub(r"\W+", "_", method + path).strip("_"),
            "description": inspect.getdoc(endpoint.handler),
            "parameters": _parameters(endpoint),
            **({"requestBody": {"required": True, "content": bodies[endpoint.body]}} if endpoint.body else {}),
            "responses": {
                str(endpoint.status): {"description": "Done.", "content": content(endpoint.returns)},
                "default": {"description": "The cause, and the fix.", "content": content(shapes.Error)},
            },
            **({"security": []} if path == "/healthz" else {}),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "hpq-edge", "version": version("hpq-edge")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if has_token else [],
    }


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    described = []
    for field in msgspec.structs.fields(endpoint.parameters):
        schema = msgspec.json.schema(field.type)
        if not field.required and field.default not in (None, math.inf, -math.inf):
            schema["default"] = field.default
        in_path = f"{{{field.name}}}" in endpoint.path
        if in_path or field.name != "version":  # the same handler serves a path without it
            place = {"in": "path" if in_path else "query", "required": in_path or field.required}
            described.append({"name": field.name, **place, "schema": schema})
    return described
