"""`fob-orc supporting-docs`."""

from pathlib import Path
from typing import Annotated

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, Columns, group, print_fields
from fob_orc.shapes import SupportingDoc
from lib_worker import terminal
from lib_worker.errors import FobError

app = group("Documents and files that steps attached to work records.")
COLUMNS: Columns[SupportingDoc] = {
    "ID": lambda document: document["id"],
    "TYPE": lambda document: document["type"],
    "TITLE": lambda document: document["title"],
    "STEP": lambda document: document["step_slug"],
    "BYTES": lambda document: document["size_bytes"],
}


@app.command()
def show(
    id: str,
    save: Annotated[Path | None, typer.Option(metavar="PATH", help="Write it to this new file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a document, or save it."""
    with target.connect() as orc:
        document = orc.documents.get(id)
        if save:
            content = orc.documents.download(id)
            try:
                with save.open("xb") as file:
                    file.write(content)
            except FileExistsError:
                raise FobError(f"{save} exists already. Give --save a new file's name.") from None
    if as_json:
        terminal.print_json(document)
        return
    print_fields({**document, "content": None, "saved_to": save and str(save)})
    if not save:
        terminal.say(f"\n{document['content'] if document['type'] == 'markdown' else 'Download it with --save PATH.'}")
