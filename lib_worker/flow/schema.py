"""The fields of a flow file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from lib_worker.definitions import Retry, Seconds
from lib_worker.table_formats.options import TableOptions

InputType = Literal["string", "number", "boolean", "list", "object", "blob"]
Concurrency = Annotated[int, Field(ge=1, le=500)]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @field_validator("flow", "description", "follows", "allow", "input", mode="before", check_fields=False)
    @classmethod
    def _left_empty(cls, value: Any, about: ValidationInfo) -> Any:
        return cls.model_fields[str(about.field_name)].get_default() if value is None else value


class JobFields(_Fields):
    script: str | None = Field(None, description="A Python file with a main function, relative to this file.")
    step: str | None = Field(None, description="The slug of a step of the project; input is its config.")
    flow: str | None = Field(None, description="Another flow file, relative to this file.")
    input: Any = Field({}, description="What the job is given. Strings may hold ${...}.")
    allow: list[str] = Field([], description="The hosts that a script may reach, as net:HOST or net:HOST:PORT.")


class EachFields(_Fields, TableOptions):
    items: Any = Field(None, description="A list, or an expression that gives one.")
    emitted: str | None = Field(None, description="A stage: each value that it emits, as it arrives.")
    blob: str | None = Field(None, description="A file: its rows, entries or lines.")
    serial: bool = Field(False, description="One item after another, in order.")
    concurrency: Concurrency = Field(8, description="Items at once.")


def _job(value: Any) -> Any:
    if isinstance(value, str):
        return {"flow" if value.lower().endswith((".yaml", ".yml")) else "script": value}
    return value


def _each(value: Any) -> Any:
    return {"items": value} if isinstance(value, str | list) else value


def _retry(value: Any) -> Any:
    return {"attempts": value} if type(value) is int else value


class StageFields(_Fields):
    job: Annotated[JobFields, BeforeValidator(_job, json_schema_input_type=JobFields | str)]
    when: Any = Field(True, description="One expression. If it is false, the stage is skipped.")
    follows: list[str] = Field([], description="Stages that this one runs after without reading them.")
    each: Annotated[
        EachFields | None, BeforeValidator(_each, json_schema_input_type=EachFields | str | list[Any] | None)
    ] = Field(None, description="Starts the job once for each item, read as ${item}.")
    timeout_seconds: Seconds | None = Field(None, description="For one try of one job. By default, the station's.")
    retry: Annotated[Retry, BeforeValidator(_retry, json_schema_input_type=Retry | int)] = Field(
        default_factory=Retry, description="Tries of each job, and the delays between them."
    )


class FlowFields(_Fields):
    model_config = ConfigDict(title="fob flow")

    flow: str = Field("", description="The flow's name.")
    description: str = ""
    input: dict[str, InputType] = Field({}, description="The type of each input, by name.")
    stages: dict[str, StageFields] = Field(min_length=1, description="The stages, by name.")
    output: Any = Field(None, description="The flow's result. Strings may hold ${...}.")
    emit: str | None = Field(None, description="A stage: what it emits, this flow emits to its parent.")
    concurrency: Concurrency = Field(16, description="Jobs at once, those of nested flows included.")


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a flow file, for editors."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **FlowFields.model_json_schema()}
