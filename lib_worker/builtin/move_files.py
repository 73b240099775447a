"""`lib-worker:move_files`: the conveyor between two bins."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lib_worker.context import Context
from lib_worker.definitions import Definition
from lib_worker.errors import DefinitionError
from lib_worker.layout import MOVE_FILES, Bin
from lib_worker.running.run_try import RunTry
from lib_worker.steps import define_step

_LISTED = 100


def _bin(text: str) -> str:
    try:
        address = Bin.parse(text)
    except DefinitionError as error:
        raise ValueError(str(error)) from None
    if address.name == "doing":
        raise ValueError(f"{text} holds working copies, which only fob may move")
    return text


BinAddress = Annotated[str, AfterValidator(_bin)]


class Move(Definition):
    source_bin: BinAddress
    target_bin: BinAddress
    batch_size: int | None = Field(None, ge=1)
    mode: Literal["directories"] = "directories"

    @model_validator(mode="after")
    def _goes_somewhere(self) -> Self:
        if Bin.parse(self.source_bin) == Bin.parse(self.target_bin):
            raise ValueError("source_bin and target_bin are the same bin")
        return self


class Config(Definition):
    source_bin: BinAddress | None = None
    target_bin: BinAddress | None = None
    batch_size: int | None = Field(None, ge=1)
    moves: list[Move] = Field(default_factory=list)
    mode: Literal["directories"] = "directories"
    """The JavaScript tools write this."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if not (self.moves and not (self.source_bin or self.target_bin)):
            if self.moves or not (self.source_bin and self.target_bin):
                raise ValueError("give source_bin and target_bin, or else moves")
            self.moves = [Move(source_bin=self.source_bin, target_bin=self.target_bin)]
        return self


@define_step(slug=MOVE_FILES, name="Conveyor")
def move_files(ctx: Context, config: Config) -> dict[str, Any]:
    """Moves workpieces from one bin to another."""
    host = RunTry.behind(ctx, MOVE_FILES)
    moved: list[str] = []
    left = 0
    for move in config.moves:
        limit = move.batch_size or config.batch_size
        names, more = host.bench.ask("convey", Bin.parse(move.source_bin), Bin.parse(move.target_bin), limit)
        moved += names
        left += more
    return {
        "moved_count": len(moved),
        "total_available": len(moved) + left,
        "left_count": left,
        "entries": moved[:_LISTED],
    }
