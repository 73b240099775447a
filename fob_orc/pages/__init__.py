"""The dashboard's frame, and the orchestrator's own pages. A worker adds the floor to the same site."""
