"""fob's own errors. A message names the cause and the fix, and is shown without a traceback."""

from collections.abc import Iterable


class FobError(Exception):
    """Something that the user can put right."""

    exit_code = 1


class DefinitionError(FobError):
    """A station, line, flow or step is wrongly defined, or a command was wrongly used."""

    exit_code = 2


class NewerFormatError(FobError):
    def __init__(self, what: object, found: object, known: int) -> None:
        super().__init__(f"{what} has format {found}, and this fob knows formats up to {known}. Upgrade fob-lines.")


def check_format(what: object, found: object, known: int) -> None:
    """Refuse stored data that a newer fob wrote."""
    if not isinstance(found, int) or found > known:
        raise NewerFormatError(what, found, known)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, with a leading space; empty when none is near."""
    import difflib

    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0.5)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
