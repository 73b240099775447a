"""`fob-worker steps`."""

from typing import Annotated, Any

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json, Yes
from lib_worker import terminal
from lib_worker.errors import DefinitionError, FobError

app = typer.Typer(no_args_is_help=True, help="List and try the project's steps.")


@app.command("list")
def list_steps(as_json: Json = False) -> None:
    """List the steps that were found. Exits 2 if a step file is broken."""
    from fob_worker.trials.bench import step_code
    from lib_worker.builtin import MODULES

    with step_code(options.project()) as catalog:
        steps = [*(catalog.steps[slug] for slug in sorted(catalog.steps)), *map(catalog.find, MODULES)]
    found = [
        {
            "slug": step.slug,
            "name": step.name,
            "description": step.description,
            "per": step.kind({}, True),
            "file": catalog.files.get(step.slug),
        }
        for step in steps
    ]
    if as_json:
        terminal.print_json(found)
    else:
        rows = [(each["slug"], each["per"], each["file"] or "built in", each["name"]) for each in found]
        terminal.say(terminal.table(("SLUG", "PER", "FILE", "NAME"), rows))
    for problem in (problems := [*catalog.broken.values(), *catalog.clashes.values()]):
        terminal.warn(f"error: {problem}")
    if problems:
        raise typer.Exit(2)


@app.command(context_settings=options.TAKES_OVERRIDES)
def run(
    ctx: typer.Context,
    slug: Annotated[str, typer.Argument(metavar="SLUG", help="A step's slug.")],
    station: Annotated[str | None, typer.Option(metavar="CODE", help="Take its config from this station.")] = None,
    scenario: options.Scenario = None,
    empty: Annotated[bool, typer.Option("--empty", help="Start from an empty config.")] = False,
    workpiece: Annotated[
        str | None, typer.Option(metavar="ID", help="Work on a copy of this one. By default the station's latest.")
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Try one step on a scratch copy, with ctx.dry_run set. Any --key=value overrides that config key."""
    from fob_worker.trials import one_step
    from lib_worker.overrides import split_flags

    slug, given = split_flags([slug, *ctx.args])
    if empty and (station or scenario):
        raise DefinitionError("--empty does not go with --station or --scenario. Give one of them.")
    project = options.project()
    chosen = None if empty else one_step.station_for(options.definitions(), slug, station)
    if scenario and not chosen:
        raise DefinitionError(f"Scenarios belong to stations, and none has the step {slug!r}.")
    overrides = project.scenario(chosen.short_code, scenario) if chosen and scenario else {}
    question = f"{slug} may have side effects, unless the code heeds ctx.dry_run. Run it?"
    options.show_prints()
    trial = one_step.try_step(
        project, slug, chosen, workpiece, overrides, given, lambda: terminal.confirm(question, yes)
    )
    if as_json:
        terminal.print_json(trial)
    else:
        _show(trial)
    if trial["state"] == "failed":
        raise FobError(f"{slug} failed on {trial['workpiece']}: {trial['reason']}")


def _show(trial: dict[str, Any]) -> None:
    subject = f"{trial['step']} on a copy of {trial['workpiece']}" if trial["workpiece"] else trial["step"]
    terminal.say(terminal.inert(f"{subject}: {trial['state']}. No bin was changed."))
    if trial["stack"]:
        return terminal.say(trial["stack"].rstrip())
    facts = {
        "reason": trial["reason"],
        "route": trial["route"],
        "files": "; ".join(trial["files"]),
        "created": terminal.some(trial["created"], 20),
    }
    for name, value in facts.items():
        if value:
            terminal.say(terminal.inert(f"{name}: {value}"))
    if trial["output"] is not None:
        print("output: ", end="")
        terminal.print_json(trial["output"])
