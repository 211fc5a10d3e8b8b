"""Flattens the config's schema and docs/openapi.yaml, so that they can be compared with a release's."""

from pathlib import Path
from typing import get_args, get_origin

import msgspec
import yaml

from colod.config.convert import declared
from colod.config.keys import Key

OPENAPI = Path(__file__).parents[2] / "docs" / "openapi.yaml"


def keys_of(table, path=""):
    """Each key's dotted name, its declaration, and its field."""
    for field in msgspec.structs.fields(table):
        declaration, name = declared(table)[field.name], path + field.name
        if isinstance(declaration, Key):
            yield name, declaration, field
        elif get_origin(declaration) is dict:
            yield from keys_of(get_args(declaration)[1], f"{name}.*.")
        elif get_origin(declaration) is tuple:
            yield from keys_of(get_args(declaration)[0], f"{name}[].")
        else:
            yield from keys_of(declaration, f"{name}.")


def routes():
    """For each route: the fields that it `takes`, those of them that it `needs`, and those that it `gives`."""
    spec, found = yaml.safe_load(OPENAPI.read_text()), {}

    def followed(node):
        while "$ref" in node:
            _, _, kind, name = node["$ref"].split("/")
            node = spec["components"][kind][name]
        return node

    def schema_of(message):
        return followed(next(iter(followed(message)["content"].values()))["schema"])

    def fields(schema, path=""):
        schema = followed(schema)
        for name, below in schema.get("properties", {}).items():
            yield path + name
            yield from fields(below, f"{path}{name}.")
        inner = (schema.get("items"), schema.get("additionalProperties"))
        for below in (*inner, *(each for way in ("oneOf", "anyOf", "allOf") for each in schema.get(way, ()))):
            yield from fields(below, path) if isinstance(below, dict) else ()

    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            query = [followed(each) for each in operation.get("parameters", ())]
            body = schema_of(operation["requestBody"]) if "requestBody" in operation else {}
            found[f"{method.upper()} {path}"] = {
                "takes": {*fields(body), *(each["name"] for each in query)},
                "needs": {
                    *body.get("required", ()),
                    *(each["name"] for each in query if each.get("required")),
                },
                "gives": set(fields(schema_of(operation["responses"]["200"]))),
            }
    return found
