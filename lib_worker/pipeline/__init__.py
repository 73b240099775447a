"""Durable queues joined by processors: `docs/pipelines.md`."""

from lib_worker.pipeline.items import Drop, ErrorEvent, Item, Result
from lib_worker.pipeline.links import BaseLink, ChoiceLink, DirectLink, Sink
from lib_worker.pipeline.queues import Pipeline, Queue
from lib_worker.pipeline.step import define_pipeline

__all__ = [
    "BaseLink",
    "ChoiceLink",
    "DirectLink",
    "Drop",
    "ErrorEvent",
    "Item",
    "Pipeline",
    "Queue",
    "Result",
    "Sink",
    "define_pipeline",
]
