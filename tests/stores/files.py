"""The permissions of a SQLite store's files."""

import ctypes
import os
import subprocess
import sys

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


def modes(root):
    """Whether each is a folder, and its permissions."""
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in [root, *root.rglob("*")]}


def as_reader(root, code):
    """What `code` prints in a process that can read `root`, but not write to it."""
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    try:
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, text=True, preexec_fn=_obey_permissions)
    finally:
        for path in paths:
            path.chmod(0o700 if path.is_dir() else 0o600)


def _obey_permissions():
    """Root may write anything. As another user, it might not even read its own Python."""
    if os.getuid() == 0:
        assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE) == 0
