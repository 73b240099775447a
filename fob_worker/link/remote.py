"""The link to an orchestrator over HTTP."""

import logging
import secrets
from urllib.parse import quote

from fob_orc import limits
from fob_orc.client import Client, WorkerClient
from fob_orc.differences import differing
from fob_orc.errors import Unavailable
from fob_orc.profiles import Remote
from fob_orc.shapes import Heartbeat, Instructions, Pushed
from fob_worker.link import cache
from fob_worker.link.base import Link
from lib_worker.bins import disk
from lib_worker.definitions import Definitions
from lib_worker.errors import DefinitionError, FobError
from lib_worker.project import Project

log = logging.getLogger("fob.link")

HOW_TO_PUSH = "Run `fob-orc --profile NAME push` with an admin's key"


class RemoteLink(Link):
    remote = True

    def __init__(self, project: Project, remote: Remote, location: str) -> None:
        # An outbox for each profile, so that a try against staging leaves nothing for production.
        name = f"outbox-profile-{quote(remote.profile, safe='')}" if remote.profile else "outbox-remote"
        self._pushed = cache.read(project, remote, location)
        super().__init__(project, location, _project_id(project), project.worker_dir / f"{name}.jsonl")
        self.description = f"orchestrator at {remote!r}, location {location}"
        self._remote = remote
        self.client = Client(remote)

    def calls(self) -> WorkerClient:
        return self.client.worker(self.location)

    def long_poll(self, heartbeat: Heartbeat) -> Instructions:
        # After a failure, ask for an answer at once, so that the recovery is known.
        return self.calls().poll(heartbeat, 0 if self._session and self._session.trouble.text else limits.POLL_SECONDS)

    def refresh(self) -> bool:
        old, new = self._pushed, self.calls().definitions()
        changed = not old or repr((old["lines"], old["stations"])) != repr((new["lines"], new["stations"]))
        if changed:
            cache.write(self.project, self._remote, self.location, new)
        self._pushed = new
        return changed

    def definitions(self) -> Definitions:
        definitions = cache.as_definitions(self._latest())
        if not definitions.stations:
            message = f"Nothing has been pushed for location %r. {HOW_TO_PUSH}, or check WORKER_LOCATION."
            log.warning(message, self.location, extra={"event": "nothing_pushed"})
        elif stations := unpushed(self.project, definitions, self.location):
            message = f"Local station files differ from what was pushed, which rules: %s. {HOW_TO_PUSH}."
            log.warning(message, stations, extra={"event": "definitions_differ"})
        return definitions

    def _latest(self) -> Pushed:
        if not self._session:  # a session keeps them fresh by itself
            try:
                self.refresh()
            except Unavailable as error:
                if not self._pushed:
                    raise FobError(f"{error} No definitions are cached here yet, so nothing can run.") from None
                log.warning("Using cached definitions. %s", error, extra={"event": "definitions_cached"})
        return self._pushed or Pushed(revision=0, lines=[], stations=[])

    def _disconnect(self) -> None:
        self.client.close()


def unpushed(project: Project, pushed: Definitions, location: str) -> str:
    """The stations whose files differ from what was pushed; empty if none do."""
    try:
        local = Definitions.load(project)
    except DefinitionError as error:
        return str(error).rstrip(".")
    found = []
    for code, station in local.stations.items():
        if code in pushed.stations:
            mine, theirs = station.model_dump(exclude={"id", "tags"}), pushed.stations[code].model_dump()
            if fields := differing(theirs, mine):
                found.append(f"{code} ({', '.join(fields)})")
        elif station.line in pushed.lines or local.lines[station.line].location == location:
            found.append(f"{code} (not pushed)")
    return ", ".join(found)


def _project_id(project: Project) -> str:
    """Lasts as long as the bins and the outbox beside it."""
    path = project.worker_dir / "project-id"
    if not path.exists():
        disk.make_folder(project.worker_dir)
        disk.write_durably(path, secrets.token_hex(12).encode())
    return path.read_text().strip()
