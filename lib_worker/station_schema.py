"""The JSON Schema of a station file, for editors."""

from typing import Any

from lib_worker.builtin import MODULES
from lib_worker.definitions import Station
from lib_worker.discovery import Catalog
from lib_worker.layout import CODE
from lib_worker.running.plan import WATCH_PATH


def json_schema() -> dict[str, Any]:
    schema = Station.model_json_schema()
    properties, step = schema["properties"], schema["$defs"]["StepEntry"]
    for key in "short_code", "line":
        properties[key]["pattern"] = f"^{CODE.pattern}$"
    properties |= {key: {"doNotSuggest": True} for key in sorted(Station.ignored_keys)}
    step["properties"]["slug"]["examples"] = list(MODULES)
    step["allOf"] = [
        {"if": {"properties": {"slug": {"const": slug}}}, "then": {"properties": {"config": _config(keys)}}}
        for slug in MODULES
        if (keys := Catalog().find(slug).config_keys)
    ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _config(keys: frozenset[str]) -> dict[str, Any]:
    """Only the names: any value may be a template."""
    return {"properties": {key: {} for key in sorted({*keys, WATCH_PATH})}, "additionalProperties": False}
