"""`fob-worker config`."""

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json
from lib_worker import terminal

app = typer.Typer(no_args_is_help=True)


@app.callback()
def config() -> None:
    """The settings in force."""


@app.command()
def show(as_json: Json = False) -> None:
    """Show the project's folders, its orchestrator and its settings. No secret is printed."""
    from fob_orc import profiles
    from fob_worker import control
    from lib_worker.definitions import WorkerSettings

    project = options.project()
    settings, environment = WorkerSettings.load(project), project.environment()
    remote = profiles.chosen(environment, options.chosen.profile)
    found = {
        "project": str(project.root),
        "bins": str(project.stations_dir),
        "orchestrator": repr(remote) if remote else f"embedded, in {project.database}",
        **settings.model_dump(mode="json"),
        "location": project.location(),
        "env_names": list(project.dotenv()),
        "worker_running": control.is_running(project),
    }
    if as_json:
        return terminal.print_json(found)
    terminal.say(terminal.table(("SETTING", "VALUE"), [(name, _plain(value)) for name, value in found.items()]))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{name}: {item}" for name, item in value.items()]
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (", ".join(value) or None) if isinstance(value, list) else value
