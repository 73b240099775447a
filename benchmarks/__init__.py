"""Each module with a `measure(scratch, quick)` is a topic. See docs/performance.md."""
