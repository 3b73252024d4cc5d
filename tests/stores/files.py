"""The permissions of a SQLite store's files."""

import subprocess
import sys

_GIVE_UP_ROOT = """
import os
if os.getuid() == 0:  # who may write anything
    os.setgid(65534)
    os.setuid(65534)
"""


def modes(root):
    """Whether each is a folder, and its permissions."""
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in [root, *root.rglob("*")]}


def as_reader(root, imports, code):
    """What `code` prints in a process that can read `root`, but not write to it."""
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    try:
        command = [sys.executable, "-c", imports + _GIVE_UP_ROOT + code]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    finally:
        for path in paths:
            path.chmod(0o700 if path.is_dir() else 0o600)
