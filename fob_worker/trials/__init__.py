"""Running today's code on copies, with `ctx.dry_run` set, and changing no bin."""
