"""The worker: the daemon that owns a project's bins and runs its stations."""
