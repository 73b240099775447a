"""Access tokens for XOAUTH2."""

import fcntl
import hashlib
import json
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.definitions import Definition
from lib_worker.errors import FobError, check_format

FORMAT = 1


class OAuth2(Definition):
    token_url: str
    client_id: str
    client_secret: str | None = Field(None, repr=False)
    refresh_token: str | None = Field(None, repr=False)
    scope: str | None = None

    @field_validator("token_url")
    @classmethod
    def _encrypted(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme != "https" and (parts.scheme != "http" or parts.hostname not in ("localhost", "127.0.0.1")):
            raise ValueError("secrets are sent to it, so it must start with https://")
        return url


def access_token(settings: OAuth2, folder: Path, trust: ssl.SSLContext) -> str:
    """A fresh token. A refresh token that the provider replaces is kept in `folder`, since the old one may lapse."""
    disk.make_folder(folder)
    # Named for the configured token, so that a new one in .env takes over from what grew out of the old.
    kept = folder / f"{hashlib.sha256(ascii(settings.refresh_token).encode()).hexdigest()[:16]}.json"
    with kept.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _request(settings, kept, trust)


def _request(settings: OAuth2, kept: Path, trust: ssl.SSLContext) -> str:
    import httpx

    form = settings.model_dump(exclude={"token_url"}, exclude_none=True)
    form["grant_type"] = "refresh_token" if settings.refresh_token else "client_credentials"
    if kept.exists():
        stored = json.loads(kept.read_bytes())
        check_format(kept, stored.get("format"), FORMAT)
        form["refresh_token"] = stored["refresh_token"]
    try:
        response = httpx.post(settings.token_url, data=form, verify=trust, timeout=60)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise FobError(f"The OAuth2 token endpoint cannot be reached ({error}). Check oauth2.token_url.") from None
    try:
        answer = dict(response.json())
    except (ValueError, TypeError):
        answer = {}
    if not response.is_success or not isinstance(answer.get("access_token"), str):
        cause = " ".join(str(answer[key]) for key in ("error", "error_description") if key in answer)
        for secret in filter(None, (form.get("refresh_token"), settings.client_secret)):
            cause = cause.replace(secret, "***")
        raise FobError(
            f"The OAuth2 token endpoint gave no token (HTTP {response.status_code} {cause[:300]}). "
            "Check the client's id and secret, or get a new refresh token."
        )
    if settings.refresh_token and (renewed := answer.get("refresh_token")) and renewed != form["refresh_token"]:
        disk.write_durably(kept, jsonio.encode({"format": FORMAT, "refresh_token": renewed}), mode=0o600)
    return str(answer["access_token"])
