"""Kill the worker, cut its power and fill its disk, and check the guarantees after each. See docs/guarantees.md."""

import argparse
import math
import multiprocessing
import random
import signal
import sys
import time
from collections import Counter
from concurrent import futures

from tests.torture import victim
from tests.torture.reading import Broken
from tests.torture.rounds import CUT, DAEMON, FULL, NO_IMAGE, RECOVERING, RUNNER, Round
from tests.torture.volume import CannotMount

_FAULTS_A_ROUND = 40  # each check reads the whole project, so it is not left to grow
_FILESYSTEMS = ("ext4", "xfs")


def _count(text):
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.torture", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the faults and documents, not the timing (1)")
    parser.add_argument("--kills", type=_count, default=200, help="half of the daemon, half of runners (200)")
    parser.add_argument("--power-cuts", type=_count, help="(a tenth of the kills)")
    parser.add_argument("--full-disks", type=_count, help="(a twentieth of the kills)")
    parser.add_argument(
        "--filesystem",
        choices=("both", *_FILESYSTEMS, NO_IMAGE),
        default="both",
        help="of the images, which need root; none only kills, in a temporary folder (both)",
    )
    parser.add_argument("--jobs", type=_count, default=2, help="rounds at once (2)")
    parser.add_argument("--without-sync", action="store_true", help="take fob's sync out, to see this run fail")
    options = parser.parse_args()
    for name, share in ("power_cuts", 10), ("full_disks", 20):
        if getattr(options, name) is None:
            setattr(options, name, 0 if options.filesystem == NO_IMAGE else options.kills // share)
        elif getattr(options, name) and options.filesystem == NO_IMAGE:
            parser.error("power cuts and full disks need an image: give --filesystem ext4, xfs or both")
    if not options.kills + options.power_cuts + options.full_disks:
        parser.error("give at least one fault")
    return options


def _rounds(options):
    filesystems = _FILESYSTEMS if options.filesystem == "both" else (options.filesystem,)
    faults = [RUNNER] * (options.kills // 2) + [DAEMON] * (options.kills - options.kills // 2)
    faults += [CUT] * options.power_cuts + [FULL] * options.full_disks
    count = len(filesystems) * math.ceil(len(faults) / _FAULTS_A_ROUND / len(filesystems))
    for number in range(min(count, len(faults))):
        seed, own = f"{options.seed}.{number}", faults[number::count]
        random.Random(seed).shuffle(own)
        yield Round(seed, filesystems[number % len(filesystems)], own, not options.without_sync)


def _words(counts):
    order = DAEMON, RUNNER, CUT, FULL, RECOVERING, "documents"
    return ", ".join(f"{counts[name]} {name}" for name in order)


def main():
    options, began = _options(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that images are unmounted
    victim.warm_up()
    totals, failures = {}, []
    pool = futures.ProcessPoolExecutor(options.jobs or 1, multiprocessing.get_context("fork"))
    try:
        running = {pool.submit(round.run): round for round in _rounds(options)}
        for done in futures.as_completed(running):
            round = running[done]
            try:
                counts = done.result()
            except Broken as broken:
                failures.append(broken)
                print(f"BROKEN {broken}", flush=True)
            else:
                totals.setdefault(round.filesystem, Counter()).update(counts)
                print(f"round {round.seed} on {round.filesystem} held", flush=True)
    except CannotMount as refusal:
        print(f"Cannot use an image: {refusal}. `--filesystem none` needs none.", file=sys.stderr)
        return 2
    finally:
        pool.shutdown(cancel_futures=True)
    for filesystem, counts in sorted(totals.items()):
        print(f"{filesystem}: {_words(counts)}")
    verdict = f"{len(failures)} of {len(running)} rounds broke a guarantee" if failures else "Every guarantee held"
    print(f"{verdict} (seed {options.seed}, {time.monotonic() - began:.0f} s).")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
