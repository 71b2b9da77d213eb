"""Private InfiniBand and RoCE fabrics for tests. docs/pytest.md is the manual."""

from ._command import SoftibError
from ._fabric import Fabric
from ._process import Process
from ._report import Finding

__all__ = ["Fabric", "Finding", "Process", "SoftibError"]
