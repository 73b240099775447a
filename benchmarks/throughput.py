"""Invoices a second through the daemon, with default settings, beside huey with fsync, DBOS and the floor."""

from pathlib import Path
from statistics import median

from benchmarks.line import invoice_line, rival, through_daemon

RIVALS = {"on_huey": "huey with fsync", "on_dbos": "DBOS", "floor": "the floor"}
_MOST_FOR_DBOS = 2000  # more would take many minutes


def measure(scratch: Path, quick: bool) -> dict[str, float]:
    figures = {}
    for count, rounds in [(50, 1)] if quick else [(2000, 5), (20_000, 3)]:
        rates: dict[str, list[float]] = {name: [] for name in ("fob", *RIVALS)}
        for turn in range(rounds):
            rates["fob"].append(count / through_daemon(invoice_line(scratch / f"fob-{count}-{turn}"), count))
            for name in RIVALS:
                own = min(count, _MOST_FOR_DBOS) if name == "on_dbos" else count
                rates[name].append(own / rival(name, own, scratch))
        for name, found in rates.items():
            figures[f"{count:,} invoices, {RIVALS.get(name, name)} (invoices/s)"] = median(found)
        for name, label in RIVALS.items():
            ratios = [ours / theirs for ours, theirs in zip(rates["fob"], rates[name], strict=True)]
            figures[f"{count:,} invoices, fob / {label}"] = median(ratios)
    return figures
