"""Each package works outside the checkout, for an ordinary user, and on the oldest glibc."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FROM_CARGO = os.environ.get("SOFTIB_FROM_CARGO")
CONDA = Path(os.environ["SOFTIB_TEST_CACHE"], "conda")
PACKAGES = ["whl", "deb", "tar.gz"]
NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


def run(*line, **options):
    done = subprocess.run(
        line, capture_output=True, text=True, timeout=120, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(kind, packages, prefix):
    """Returns the directory that has bin/ and share/."""
    if kind == "cargo":
        return Path(FROM_CARGO)
    package = packages[kind]
    if kind == "whl":
        run(sys.executable, "-m", "venv", "--without-pip", prefix)
        pip = [sys.executable, "-m", "pip", f"--python={prefix}/bin/python"]
        run(*pip, "install", "--no-index", package)
    elif kind == "deb":
        run("apt-get", "--simulate", "install", package)
        run("dpkg-deb", "--extract", package, prefix)
        return prefix / "usr"
    else:
        run("tar", "-C", prefix, "--strip-components=1", "-xf", package)
    return prefix


@pytest.mark.parametrize("kind", PACKAGES + ["cargo"] * bool(FROM_CARGO))
def test_rping_runs_for_a_user_whose_home_is_read_only(kind, packages, outside):
    prefix = install(kind, packages, outside)
    (home := outside / "home").mkdir(0o555)
    printed = run(
        *(NOBODY if os.geteuid() == 0 else []),
        *("softib", "run", "--", "sh", "-c"),
        "rping -s -C 5 & softib wait 7174; rping -c -a 127.0.0.1 -C 5 -V -v",
        env={"HOME": str(home), "PATH": f"{prefix}/bin:{CONDA}/bin:/usr/bin:/bin"},
        cwd=home,
    )
    assert printed.count("ping data") == 5
    assert kind == "cargo" or (prefix / "share/man/man1/softib.1.gz").exists()


# The shell is static, so it stays outside the fabric.
ON_OLD_GLIBC = """
set -ex
softib run -- getconf GNU_LIBC_VERSION
softib up lab --nodes a,b --link "$1"
on() { node=$1; shift; softib run --fabric lab --node "$node" --timeout 40 -- "$@"; }
on b ibv_devinfo
on b old_glibc
on a rping -s -C 5 &
softib wait --fabric lab 7174
on b rping -c -a a -C 5 -V -v
on a ibv_rc_pingpong -g 0 -n 20 -e -c &
softib wait --fabric lab 18515
on b ibv_rc_pingpong -g 0 -n 20 -e -c a
wait
softib down lab
softib doctor
"""


@pytest.mark.parametrize(("kind", "link"), zip(PACKAGES, ["infiniband", "roce", "ib"]))
def test_rdma_programs_run_where_there_is_only_glibc_2_28(
    kind, link, packages, outside, repository
):
    sysroot = Path(os.environ["SOFTIB_SYSROOT"])
    program, source = outside / "old_glibc", Path(__file__).with_name("old_glibc.c")
    run(repository / "scripts/lib/sysroot-cc", "-o", program, source)
    files = {
        "/bin/old_glibc": program,
        "/lib64": sysroot / "lib64",
        "/lib": sysroot / "lib64",
        "/usr/lib64/libgcc_s.so.1": CONDA / "lib/libgcc_s.so.1",
        "/bin/getconf": sysroot / "usr/bin/getconf",
        "/bin/sh": "/bin/busybox",
        "/bin/softib": install(kind, packages, outside) / "bin/softib",
        CONDA: CONDA,
    }
    printed = run(
        *("bwrap", "--unshare-all", "--die-with-parent"),
        *("--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"),
        *(word for place, file in files.items() for word in ("--ro-bind", file, place)),
        *("/bin/sh", "-c", ON_OLD_GLIBC, "sh", link),
        env={"PATH": f"/bin:{CONDA}/bin"},
    )
    assert printed.startswith("glibc 2.28\n")
    assert "PORT_ACTIVE" in printed and "the files are there" in printed
    assert printed.count("ping data") == 5
    assert "20 iters in" in printed
