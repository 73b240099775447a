"""Small actions for the tests' workflows."""

from lib_worker.workflow import Action, Workflow

effects = []
keys = []


class Killed(BaseException):
    """Leaves the workflow at once, as the death of its process would."""


def die(*_):
    raise Killed


def flow(define, **settings):
    return type("Flow", (Workflow,), {"define": define, **settings})()


class Do(Action):
    def main(self):
        effects.append(self.argument)
        keys.append(self.idempotency_key)
        return self.argument

    def undo(self):
        effects.append(f"undo {self.result}")


class Refuse(Do):
    def main(self):
        super().main()
        raise ValueError(f"{self.argument} refused")


class FailOnce(Do):
    def main(self):
        if effects.count(super().main()) == 1:
            raise ValueError("not yet")
        return self.argument


class DieOnce(Do):
    def main(self):
        if effects.count(super().main()) == 1:
            die()
        return self.argument


class Slow(Do):
    watch_seconds = 30

    def main(self):
        super().main()
        self.bag["looks"] = 0
        return Action.IN_PROGRESS

    def watcher(self):
        self.bag["looks"] += 1
        return "arrived" if self.bag["looks"] == 3 else Action.IN_PROGRESS
