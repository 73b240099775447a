"""The orchestrator: definitions, schedules and one work record per station run."""
