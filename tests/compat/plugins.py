"""Imports the plugins that only the `dev` extra installs."""

import os
import sys
from importlib import import_module
from pathlib import Path

import pytest


def plugin(name):
    """A module. Without it the tests are skipped, but fail in CI's main environment."""
    is_required = os.environ.get("CI") and Path(sys.prefix).name != ".venv-oldest"
    return import_module(name) if is_required else pytest.importorskip(name)
