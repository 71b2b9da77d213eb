"""Finds the softib command."""

import shutil
from functools import lru_cache
from importlib import metadata
from pathlib import Path


class SoftibError(Exception):
    """softib refused something, or a command failed or ran out of time."""


@lru_cache(maxsize=None)
def executable() -> str:
    """That of the same wheel, whose directory need not be on the PATH."""
    try:
        files = metadata.files("softib") or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        path = Path(file.locate())
        if file.name == "softib" and path.is_file():
            return str(path.resolve())
    found = shutil.which("softib")
    if found is None:
        raise SoftibError("the softib command is neither in its wheel nor on the PATH")
    return str(Path(found).resolve())
