"""Laying out a line's stations, or a flow's stages, from left to right."""

from collections.abc import Collection, Mapping


def columns(before: Mapping[str, Collection[str]]) -> list[list[str]]:
    """Each name one column after the last of those before it. The names come in order; a loop back is ignored."""
    depths: dict[str, int] = {}
    for name, others in before.items():
        depths[name] = 1 + max((depths[other] for other in others if other in depths), default=-1)
    return [[name for name in depths if depths[name] == depth] for depth in sorted(set(depths.values()))]
