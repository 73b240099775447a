"""Flows: stages in a YAML file, run in dependency order and in parallel."""
