"""Run the benchmarks, and print their figures as Markdown tables."""

import argparse
import importlib
import shutil
import tempfile
from pathlib import Path

TOPICS = (
    *("throughput", "latency", "daemon", "backlog", "large_file", "shapes", "registry", "commands"),
    *("flows", "pipelines", "workflows", "dashboard", "records", "replicas", "cluster"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"by default all of: {', '.join(TOPICS)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that they run")
    parser.add_argument("--scratch", help="a folder on the disk to measure; by default the temporary one")
    args = parser.parse_args()
    if unknown := set(args.topics) - set(TOPICS):
        parser.error(f"no topic {', '.join(unknown)}")
    scratch = Path(tempfile.mkdtemp(prefix="fob-bench-", dir=args.scratch)).resolve()
    scratch.chmod(0o755)  # PostgreSQL runs as another user
    try:
        for topic in args.topics or TOPICS:
            (scratch / topic).mkdir()
            figures = importlib.import_module(f"benchmarks.{topic}").measure(scratch / topic, args.quick)
            rows = [f"| {name} | {value:{',.0f' if value >= 100 else '.3g'}} |" for name, value in figures.items()]
            print(f"\n| {topic} | |", "|---|--:|", *rows, sep="\n", flush=True)
    finally:
        # Only now: on ext4, files that were just deleted slow the making of new ones.
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
