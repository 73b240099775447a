"""Where a mailbox is, and how to sign in."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lib_worker.definitions import Definition
from lib_worker.mail.oauth2 import OAuth2

_ONE_LINE = r"^[^\x00\r\n]+$"


class Account(Definition):
    host: str = Field(min_length=1)
    port: int | None = Field(None, ge=1, le=65535)
    security: Literal["tls", "starttls", "none"] | None = None
    ca_file: str | None = None
    username: str = Field(pattern=_ONE_LINE)
    password: str | None = Field(None, pattern=_ONE_LINE, repr=False)
    oauth2: OAuth2 | None = None
    folder: str = Field("INBOX", pattern=_ONE_LINE)
    move_to: str | None = Field(None, pattern=_ONE_LINE)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.password is None) == (self.oauth2 is None):
            raise ValueError("give either password or oauth2")
        if self.move_to and self.move_to.casefold() == self.folder.casefold():
            raise ValueError("move_to is the folder that is read. Name another, or leave it out")
        self.security = self.security or ("starttls" if self.port == 143 else "tls")
        return self

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (993 if self.security == "tls" else 143)
