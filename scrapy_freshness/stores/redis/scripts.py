"""Commands, and the Lua scripts in `lua/`."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

Argument = bytes | str | int | float


class Call(NamedTuple):
    """A command for the server that holds `slot`."""

    slot: int
    command: tuple[Argument, ...]
    script: str | None = None

    def with_source(self) -> "Call":
        """Return this call with the script's text, for a server that has forgotten it."""
        assert self.script
        return Call(self.slot, ("EVAL", _source(self.script), *self.command[2:]))


def script_call(slot: int, name: str, keys: Sequence[bytes], *arguments: Argument) -> Call:
    return Call(slot, ("EVALSHA", _digest(name), len(keys), *keys, *arguments), name)


@cache
def _source(name: str) -> bytes:
    folder = files(__package__) / "lua"
    shebang, body = (folder / f"{name}.lua").read_text("utf-8").split("\n", 1)
    return "\n".join([shebang, (folder / "prelude.lua").read_text("utf-8"), body]).encode()


@cache
def _digest(name: str) -> str:
    return hashlib.sha1(_source(name), usedforsecurity=False).hexdigest()
