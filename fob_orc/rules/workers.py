"""The worker protocol: sessions, definitions, handing out runs, and taking reports."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from fob_orc.errors import conflict, not_found
from fob_orc.rules import reports, ticks
from fob_orc.rules.base import Rules, check_name
from fob_orc.rules.catalog import STATIONS, definition_of, revision
from fob_orc.rules.records import BRIEF
from fob_orc.rules.runs import skipped
from fob_orc.rules.sessions import session_view, with_status
from fob_orc.shapes import Heartbeat, Hello, Instructions, Order, Pushed, Session
from fob_orc.store import records as store
from fob_orc.store.database import Database, announce
from fob_orc.store.records import Row
from fob_orc.store.schema import lines, records, sessions, stations
from lib_worker.reports import RunReport, timestamp

_OPEN = BRIEF.add_columns(stations.c.short_code).join(stations).where(records.c.open_at.is_not(None))


class Worker(Rules):
    def __init__(self, database: Database, clock: Callable[[], float], location: str, everywhere: bool) -> None:
        super().__init__(database, clock)
        self.location, self._everywhere = check_name("location", location), everywhere

    def definitions(self) -> Pushed:
        """An archived station comes as a disabled one, since its bins are still there."""
        with self._database.read() as connection:
            here = lines.c.location == self.location
            described = sa.select(lines.c.code, lines.c.name, lines.c.description, lines.c.location).where(here)
            return Pushed(
                revision=revision(connection),
                lines=[row._asdict() for row in connection.execute(described.order_by(lines.c.code))],
                stations=[
                    definition_of(row) | ({} if row.archived_at is None else {"is_enabled": False})
                    for row in connection.execute(STATIONS.where(here).order_by(stations.c.short_code))
                ],
            )

    def _hold(self, connection: sa.Connection) -> Row | None:
        """Lock the location, and return its latest session."""
        self._database.hold(connection, self.location)
        query = with_status(self._clock()).where(sessions.c.location == self.location)
        return connection.execute(query.limit(1)).first()

    def _holder(self, session: Row) -> str:
        seen = timestamp(session.last_seen_at)
        return f"{session.worker_name} (pid {session.pid}, in {session.cwd}, last seen {seen})"

    def _in_use(self, session: Row) -> Exception:
        fix = "Stop that worker, or give this one its own WORKER_LOCATION."
        return conflict(f"Location {self.location!r} is in use by {self._holder(session)}. {fix}", "LOCATION_IN_USE")

    def _replaced(self, session: Row) -> Exception:
        fix = "Start this worker again once that one has stopped."
        return conflict(f"Location {self.location!r} was taken over by {self._holder(session)}. {fix}", "REPLACED")

    def open_session(self, hello: Hello) -> Session:
        """The same project takes over at once; another only when the location has no active worker."""
        with self._database.write(everything=False) as connection:
            latest, now = self._hold(connection), self._clock()
            if latest and latest.id == hello["id"]:
                return session_view(latest)
            if connection.scalar(sa.select(sessions.c.id).where(sessions.c.id == hello["id"])):
                raise self._replaced(latest) if latest else conflict("That session id is taken. Use a new one.")
            if latest and latest.project_id != hello["project_id"]:
                if latest.status == "active":
                    raise self._in_use(latest)
                self._abandon_runs(connection, now)
            if latest and not latest.ended_as:
                ended = {"ended_as": "expired", "ended_at": latest.last_seen_at}
                connection.execute(sessions.update().where(sessions.c.seq == latest.seq).values(ended))
            place = {"location": self.location, "worker_name": f"{self.location}/{hello['hostname']}"}
            connection.execute(sessions.insert().values(**hello, **place, started_at=now, last_seen_at=now))
            announce(connection, self.location)
            return session_view(connection.execute(with_status(now).where(sessions.c.id == hello["id"])).one())

    def _abandon_runs(self, connection: sa.Connection, now: float) -> None:
        """Close what the replaced project had taken: it may have begun, so it is not handed out again."""
        error = "Another project took over the location before this run's worker had reported its end."
        failed = {"status": "failed", "error": error, "completed_at": now}
        rows = connection.execute(_OPEN.where(records.c.open_at == self.location)).all()
        taken = [row for row in rows if row.status != "pending" or row.claimed_at is not None]
        store.change(connection, [(row, {"open_at": None} | ({} if row.completed_at else failed)) for row in taken])

    def close_session(self, session: str) -> None:
        with self._database.write(everything=False) as connection:
            self._database.hold(connection, self.location)
            this = sessions.c.id == session, sessions.c.location == self.location, sessions.c.ended_as.is_(None)
            connection.execute(sessions.update().where(*this).values(ended_as="disconnected", ended_at=self._clock()))
            announce(connection, self.location)

    def poll(self, heartbeat: Heartbeat) -> Instructions:
        """Note that the worker is alive, and say what it should do. Waiting for news is up to the caller.

        A run is offered for as long as it is pending and not in the heartbeat, so a lost answer loses nothing.
        """
        with self._database.write(everything=False) as connection:
            session, now = self._current(connection, heartbeat["session_id"]), self._clock()
            if now - session.last_seen_at > 1:
                connection.execute(sessions.update().where(sessions.c.seq == session.seq).values(last_seen_at=now))
            answer = Instructions(revision=revision(connection), run=[], cancel=[], unaccounted=[])
            held, cancelling = set(heartbeat["held"]), set(heartbeat["cancelling"])
            rows = connection.execute(_OPEN if self._everywhere else _OPEN.where(records.c.open_at == self.location))
            changes = []
            for row in sorted(rows, key=lambda row: row.seq):
                if row.status == "cancelled" and row.id not in cancelling:
                    answer["cancel"].append(row.id)  # held or not: it may have begun after the heartbeat was sent
                if row.id in held:
                    continue
                if row.status != "pending":
                    answer["unaccounted"].append(_order(row))
                elif _too_late(connection, row, now):
                    changes.append((row, skipped(row.missed_ticks + 1, now)))
                else:
                    changes.append((row, {"claimed_at": now, "session_id": session.id}))
                    answer["run"].append(_order(row))
            store.change(connection, changes)
            return answer

    def _current(self, connection: sa.Connection, session: str) -> Row:
        latest = self._hold(connection)
        if latest and latest.id == session:
            if latest.ended_as:
                raise conflict("This worker session has ended. Start a new one.", "SESSION_ENDED")
            return latest
        if latest and connection.scalar(sa.select(sessions.c.id).where(sessions.c.id == session)):
            raise self._replaced(latest)
        raise not_found(f"No worker session {session!r} at {self.location!r}. Open one first.")

    def report(self, project_id: str, session_id: str | None, batch: Sequence[RunReport]) -> dict[str, str]:
        """Record runs. Returns why, by run, for those that never can be recorded."""
        with self._database.write(everything=False) as connection:
            latest = self._hold(connection)
            if latest and latest.project_id != project_id:
                earlier = sessions.c.location == self.location, sessions.c.project_id == project_id
                if connection.scalar(sa.select(sessions.c.id).where(*earlier).limit(1)):
                    raise self._replaced(latest)
                if latest.status == "active":
                    raise self._in_use(latest)
            session = latest if latest and latest.id == session_id else None
            return reports.record(connection, batch, self.location, self._everywhere, session, self._clock())


def has_news(answer: Instructions, heartbeat: Heartbeat) -> bool:
    """Whether a long poll should end with this answer."""
    return bool(answer["run"] or answer["cancel"]) or answer["revision"] != heartbeat["revision"]


def _too_late(connection: sa.Connection, run: Row, now: float) -> bool:
    """Whether this is a tick that fell while the worker was down, at a station that skips such ticks."""
    if run.trigger != "schedule" or run.claimed_at is not None:
        return False
    station = connection.execute(stations.select().where(stations.c.id == run.station_id)).one()
    return bool(
        station.definition["schedule_missed"] == "skip" and now - station.scheduled_through > ticks.GRACE_SECONDS
    )


def _order(row: Row) -> Order:
    overrides = row.step_overrides or {}
    return Order(id=row.id, station=row.short_code, trigger=row.trigger, status=row.status, step_overrides=overrides)
