"""What the user asked for."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple


class Options(NamedTuple):
    data: Path | None
    fashion: Path
    peers: list[str]
    repeats: int


class UsageError(Exception):
    """A request that cannot be served, reported without a traceback."""


def select(requests: list[str], defaults: list[str]) -> list[str]:
    """Half of a `kind:data` name selects each default case that has it. Other names stand for themselves."""
    matches = ([case for case in defaults if name in case.split(":")] or [name] for name in requests)
    return list(dict.fromkeys(case for found in matches for case in found)) or defaults


def choose(name: str, choices: Collection[str]) -> str:
    if name not in choices:
        raise UsageError(f"{name!r} is not one of {', '.join(choices)}.")
    return name


def split_case(case: str, kinds: Collection[str]) -> tuple[str, str]:
    kind, _, data = case.partition(":")
    if kind not in kinds or not data:
        raise UsageError(f"{case!r} should be KIND:DATA, where KIND is one of {', '.join(kinds)}.")
    return kind, data
