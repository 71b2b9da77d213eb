"""Tests of what scripts/package builds. `scripts/test packages` runs them from the installed wheel."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def packages():
    dist = Path(os.environ["SOFTIB_DIST"])
    return {
        kind: next(dist.glob(f"softib*.{kind}")) for kind in ("whl", "deb", "tar.gz")
    }


@pytest.fixture
def outside():
    """A directory outside the checkout, which any user can reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def buggy(repository, tmp_path_factory):
    """The directory of `failures`, where `wrongly BUG` passes but has a finding, and of its sources."""
    directory = tmp_path_factory.mktemp("buggy") / "src"
    shutil.copytree(repository / "crates/softib-cli/tests/stock/c/failures", directory)
    for header in repository.glob("crates/softib-cli/tests/stock/c/*.h"):
        shutil.copy(header, directory.parent)
    line = [
        "cc",
        "-g",
        "-o",
        "failures",
        *directory.glob("*.c"),
        "-lrdmacm",
        "-libverbs",
    ]
    subprocess.run(line, cwd=directory, check=True)
    return directory
