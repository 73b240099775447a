"""Where a mailbox is, and how to sign in."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from lib_worker.definitions import Definition
from lib_worker.mail.oauth2 import OAuth2


class Account(Definition):
    host: str
    port: int | None = Field(None, ge=1, le=65535)
    security: Literal["tls", "starttls", "none"] | None = None
    ca_file: str | None = None
    username: str
    password: str | None = Field(None, repr=False)
    oauth2: OAuth2 | None = None
    folder: str = "INBOX"
    move_to: str | None = None

    @field_validator("host", "username", "password", "folder", "move_to")
    @classmethod
    def _one_line(cls, text: str | None) -> str | None:
        if text is not None and (not text or set(text) & set("\0\r\n")):
            raise ValueError("it must be one line of text, and not empty")
        return text

    @field_validator("host")
    @classmethod
    def _bare(cls, host: str) -> str:
        if "/" in host or host.count(":") == 1 or "" in host.removesuffix(".").split("."):
            raise ValueError("give only a name such as imap.example.com, and the port in `port`")
        return host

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
