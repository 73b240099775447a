"""`/metrics`, for Prometheus."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from fob_worker.link.base import Link
from fob_worker.monitoring import stock
from fob_worker.monitoring.monitor import ALL_BINS, Monitor

_PATIENCE = 5.0  # Prometheus gives up after ten


class Metrics(Collector):
    def __init__(self, monitor: Monitor, link: Link) -> None:
        self._monitor, self._link = monitor, link

    def collect(self) -> Iterator[Metric]:
        monitor, where = self._monitor, ["line", "station"]
        depth = GaugeMetricFamily("fob_bin_workpieces", "Workpieces in a bin.", labels=[*where, "bin"])
        age = GaugeMetricFamily("fob_oldest_age_seconds", "Age in its bin of the oldest on its way.", labels=where)
        paused = GaugeMetricFamily("fob_station_paused", "1 if the station is paused.", labels=where)
        workpieces = CounterMetricFamily("fob_workpieces", "Workpieces worked on.", labels=[*where, "outcome"])
        runs = CounterMetricFamily("fob_runs", "Runs that have ended.", labels=[*where, "status"])
        steps = SummaryMetricFamily("fob_step_duration_seconds", "Time in calls of a step.", labels=[*where, "step"])
        stocks = monitor.stocks(ALL_BINS, _PATIENCE)
        monitor.note_runs()
        oldest, totals, now = monitor.oldest(stocks), monitor.tally.totals(), time.time()
        for code, station in monitor.floor.crew.definitions.stations.items():
            labels = [station.line, code]
            for address, reading in stocks.items():
                if address.station == code and reading.value is not None:
                    depth.add_metric([*labels, address.name], stock.size(reading.value))
            age.add_metric(labels, max(now - oldest.get(code, now), 0))
            paused.add_metric(labels, monitor.floor.driver(code).paused)
            for outcome in "done", "failed":
                workpieces.add_metric([*labels, outcome], totals["workpieces", code, outcome])
            for status in "completed", "failed", "cancelled":
                runs.add_metric([*labels, status], totals["runs", code, status])
            for slug in dict.fromkeys(entry.slug for entry in station.steps):
                steps.add_metric([*labels, slug], int(totals["calls", code, slug]), totals["seconds", code, slug])
        yield from (depth, age, paused, workpieces, runs, steps)
        yield GaugeMetricFamily("fob_outbox_backlog", "Runs not yet reported in full.", value=self._link.backlog())
