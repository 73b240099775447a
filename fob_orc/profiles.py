"""Which orchestrator a command talks to. Profiles share their file with the JavaScript client."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from lib_worker.errors import DefinitionError, did_you_mean

_VARIABLES = ("ORCHESTRATOR_URL", "ORCHESTRATOR_API_KEY", "ORCHESTRATOR_API_SECRET")


class Remote(NamedTuple):
    url: str
    api_key: str
    api_secret: str
    profile: str | None = None

    def __repr__(self) -> str:
        return f"{self.url} (profile {self.profile})" if self.profile else self.url


def checked(url: str, api_key: str, api_secret: str, profile: str | None = None) -> Remote:
    source = f"Profile {profile!r}" if profile else "ORCHESTRATOR_URL"
    try:
        parts = urlsplit(url.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        sound = False
    if not sound:
        raise DefinitionError(f"{source}: expected an address such as http://127.0.0.1:8750, with no user name.")
    api_key, api_secret = api_key.strip(), api_secret.strip()
    if not all(text and text.isascii() and text.isprintable() for text in (api_key, api_secret)):
        raise DefinitionError(f"{source}: the key or secret is empty or damaged. Copy both from `fob-orc keys create`.")
    return Remote(url.strip().rstrip("/"), api_key, api_secret, profile)


def chosen(environment: Mapping[str, str], profile: str | None) -> Remote | None:
    """The remote orchestrator that `--profile` or the environment names, if either does."""
    if profile:
        return Profiles().remote(profile)
    if not environment.get(_VARIABLES[0]):
        return None
    if missing := [name for name in _VARIABLES if not environment.get(name)]:
        raise DefinitionError(f"ORCHESTRATOR_URL is set, but not {' and '.join(missing)}. Set all three, or none.")
    return checked(*(environment[name] for name in _VARIABLES))


def config_dir() -> Path:
    return Path(os.environ.get("FOB_ORC_CONFIG_DIR") or Path.home() / ".fob" / "fob-orc")


class Profiles:
    def __init__(self) -> None:
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        self.path = config_dir() / "config.yml"
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.default_flow_style = False
        try:
            self._file: dict[str, Any] = (self._yaml.load(self.path) if self.path.exists() else None) or {}
            self.entries = {str(name): dict(entry) for name, entry in (self._file.get("orgs") or {}).items()}
        except (YAMLError, AttributeError, TypeError, ValueError):
            # The parser's own message would quote the line, which may hold a secret.
            raise DefinitionError(f"{self.path} is not a profiles file. Mend it, or remove it.") from None
        current = self._file.get("current_org")
        self.current = str(current) if str(current) in self.entries else None

    def _entry(self, name: str) -> dict[str, Any]:
        if name not in self.entries:
            hint = did_you_mean(name, self.entries) or " Add it with `fob-orc config profiles add`."
            raise DefinitionError(f"No profile {name!r} in {self.path}.{hint}")
        return self.entries[name]

    def remote(self, name: str) -> Remote:
        url, key, secret = (str(self._entry(name).get(field) or "") for field in ("api_url", "api_key", "api_secret"))
        return checked(url, key, secret, name)

    def add(self, name: str, url: str, api_key: str, api_secret: str) -> None:
        remote = checked(url, api_key, api_secret, name)
        self.entries[name] = {"api_url": remote.url, "api_key": remote.api_key, "api_secret": remote.api_secret}
        self._save(self.current or name)

    def use(self, name: str) -> None:
        self._entry(name)
        self._save(name)

    def remove(self, name: str) -> None:
        self._entry(name)
        del self.entries[name]
        self._save(None if self.current == name else self.current)  # the next one along may be production

    def _save(self, current: str | None) -> None:
        self.current = current
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        target = self.path.resolve()
        with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as draft:  # made with mode 0600
            self._yaml.dump(self._file | {"current_org": current, "orgs": self.entries}, draft)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, target)
