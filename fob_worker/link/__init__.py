"""The worker's link to its orchestrator, embedded or remote. Importing this is cheap; `lines status` does."""

from typing import TYPE_CHECKING, Any, Protocol

from fob_orc import profiles
from lib_worker import jsonio
from lib_worker.project import Project

if TYPE_CHECKING:
    from fob_worker.link.base import Link
    from lib_worker.definitions import Definitions


class Orders(Protocol):
    """What the orchestrator can ask of the daemon. Called from the link's thread."""

    def run(self, id: str, station: str, trigger: str, overrides: dict[str, Any], /) -> None:
        """Queue a run, unless it is held already. One that cannot start is reported as failed."""

    def cancel(self, id: str, /) -> None: ...

    def held(self) -> set[str]:
        """The runs queued or running now. A run's final report is written before it leaves this set."""

    def definitions_changed(self) -> None:
        """Reload before starting any run that is asked for after this call."""

    def refused(self, reason: str, /) -> None:
        """Another worker has this location now."""


def open_link(project: Project, profile: str | None) -> "Link":
    """Call this with the worker lock held."""
    environment = project.environment()
    location = project.location()
    if remote := profiles.chosen(environment, profile):
        from fob_worker.link.remote import RemoteLink

        return RemoteLink(project, remote, location)
    from fob_worker.link.embedded import EmbeddedLink

    return EmbeddedLink(project, location)


def known_definitions(project: Project, profile: str | None) -> "Definitions":
    """What a worker here would run. Takes no lock, and uses the network only when nothing is cached."""
    from fob_orc.store.glance import archived_codes
    from fob_worker.link import cache, embedded
    from lib_worker.definitions import Definitions

    if remote := profiles.chosen(project.environment(), profile):
        return cache.as_definitions(cache.known(project, remote))
    return embedded.disable(Definitions.load(project), archived_codes(project.database))


def station_files(project: Project, profile: str | None) -> list[dict[str, Any]]:
    """The same stations as unchecked JSON, without importing pydantic."""
    if remote := profiles.chosen(project.environment(), profile):
        from fob_worker.link import cache

        return cache.known(project, remote)["stations"]
    return [jsonio.read_object(path, shown) for shown, path in project.definition_files("stations").items()]
