"""What a user can say of a table, in `split_rows` and in a flow's `each`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

TotalRows = Literal["refuse", "skip", "keep"]


class TableOptions(BaseModel):
    model_config = ConfigDict(defer_build=True)

    sheet: str | None = Field(None, description="A workbook's sheet.")
    columns: list[str] = Field([], description="Names that the header must hold.")
    encoding: str | None = Field(None, description="The code page of a file that is not Unicode.")
    delimiter: str | None = Field(None, pattern=r'^[^"\r\n]$', description="One character.")
    total_rows: TotalRows = Field("refuse", description="What to do with a row that holds a total.")

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        import chardet

        try:
            chardet.UniversalDetector(include_encodings=[name or "utf-8"])
        except ValueError:
            raise ValueError(f"{name!r} is not an encoding. Write one such as 'cp1252' or 'cp1250'") from None
        return name

    def reading(self) -> dict[str, Any]:
        """Those that were set, as arguments of `read_rows`."""
        return self.model_dump(include=set(TableOptions.model_fields), exclude_unset=True)
