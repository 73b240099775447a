"""The floor's pages, which only the worker can see. They join the orchestrator's on one site."""
