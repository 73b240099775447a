"""API keys and their roles."""

import hashlib
import hmac
import secrets
from typing import get_args

from fob_orc.errors import conflict, invalid, not_found
from fob_orc.rules.base import Rules, check_name, iso
from fob_orc.shapes import Identity, Key, Page, Role, page_of
from fob_orc.store.records import Row
from fob_orc.store.schema import keys
from lib_worker.reports import timestamp

_IN_FORCE = keys.select().where(keys.c.revoked_at.is_(None))


def secret_hash(secret: str) -> str:
    # A secret is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Keys(Rules):
    def create(self, name: str, role: str, location: str | None = None) -> Key:
        """The only time that the secret is known."""
        if role not in get_args(Role):
            raise invalid(f"role: {role!r} is not one of {', '.join(get_args(Role))}.")
        if "/" in check_name("name", name) or not name.strip("."):
            raise invalid("name: a key is revoked by its name in a URL, so it cannot hold '/' or be only dots.")
        if role == "worker":
            location = check_name("location", location or "local")
        elif location:
            raise invalid("location: only a worker's key is tied to a location. Leave it out.")
        api_key, secret = "fk_" + secrets.token_hex(10), "fs_" + secrets.token_hex(32)
        with self._database.write() as connection:
            if connection.execute(_IN_FORCE.where(keys.c.name == name)).first():
                raise conflict(f"There is already a key named {name!r}. Use another name, or revoke that key first.")
            values = {"name": name, "role": role, "location": location, "created_at": self._clock()}
            connection.execute(keys.insert().values(api_key=api_key, secret_hash=secret_hash(secret), **values))
            return _view(connection.execute(_IN_FORCE.where(keys.c.name == name)).one()) | {"api_secret": secret}

    def list(self, *, page: int = 1, limit: int = 100) -> Page[Key]:
        with self._database.read() as connection:
            rows = connection.execute(keys.select().order_by(keys.c.created_at))
            return page_of([_view(row) for row in rows], page, limit)

    def revoke(self, key: str) -> Key:
        """By name or by api_key."""
        with self._database.write() as connection:
            row = connection.execute(_IN_FORCE.where((keys.c.name == key) | (keys.c.api_key == key))).first()
            if not row:
                raise not_found(f"No key {key!r} is in force. `fob-orc keys list` shows them.")
            connection.execute(keys.update().where(keys.c.api_key == row.api_key).values(revoked_at=self._clock()))
            return _view(connection.execute(keys.select().where(keys.c.api_key == row.api_key)).one())

    def identify(self, api_key: str, api_secret: str) -> Identity | None:
        """Whose key this is, if it is in force."""
        row = self._find(api_key)
        return _identity(row) if row and hmac.compare_digest(row.secret_hash, secret_hash(api_secret)) else None

    def in_force(self, api_key: str) -> Identity | None:
        """For a login whose secret was checked earlier: whose key this is, unless it has been revoked since."""
        return _identity(row) if (row := self._find(api_key)) else None

    def _find(self, api_key: str) -> Row | None:
        with self._database.read() as connection:
            return connection.execute(_IN_FORCE.where(keys.c.api_key == api_key)).first()


def _identity(row: Row) -> Identity:
    return Identity(name=row.name, role=row.role, location=row.location)


def _view(row: Row) -> Key:
    return Key(
        name=row.name,
        role=row.role,
        location=row.location,
        api_key=row.api_key,
        created_at=timestamp(row.created_at),
        revoked_at=iso(row.revoked_at),
    )
