"""What a test can do with its fabric."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from softib import Fabric, SoftibError


def is_gone(pid):
    for _ in range(3000):
        try:
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.01)
    return False


def test_it_is_the_wheels_module_and_the_wheels_command(fabric):
    assert sys.modules["softib"].__file__.startswith(sys.prefix)
    found = fabric.run("sh -c 'command -v softib'").stdout.strip()
    assert found == os.path.realpath(f"{sys.prefix}/bin/softib")


@pytest.mark.fabric(nodes=["x", "y", "z"])
def test_commands_run_on_the_node_that_is_named(fabric, tmp_path):
    assert fabric.run("hostname").stdout == "x\n"
    assert fabric.run(["hostname"], node="z").stdout == "z\n"
    assert fabric.address("z") == "127.0.1.3"
    done = fabric.run("sh -c 'echo $WORD; pwd'", env={"WORD": "hi"}, cwd=tmp_path)
    assert done.stdout == f"hi\n{tmp_path}\n"
    with pytest.raises(SoftibError, match="nowhere"):
        fabric.run("hostname", node="nowhere")
    with pytest.raises(SoftibError, match="no node 'w', only x, y, z"):
        fabric.address("w")


def test_no_shell_reads_a_command(fabric):
    assert fabric.run("echo '$HOME  x' ; `id` *").stdout == "$HOME  x ; `id` *\n"


@pytest.mark.parametrize(
    ("fabric", "layer"),
    [({}, "InfiniBand"), ({"link": "roce"}, "Ethernet")],
    indirect=["fabric"],
)
def test_a_parameter_chooses_the_link(fabric, layer):
    assert layer in fabric.run("ibv_devinfo").stdout


def test_a_topology_file_describes_it(repository):
    with Fabric(topology=repository / "testdata/kept/fat-tree.toml") as fabric:
        names = [node["name"] for node in fabric.status()["nodes"]]
        assert len(names) > 2
        assert fabric.run("hostname", node=names[-1]).stdout.strip() == names[-1]


def test_two_fabrics_share_no_port_and_no_rule(fabric):
    with Fabric() as other:
        other.fault("partition a b")
        for each in (fabric, other):
            each.start("ibv_rc_pingpong -n 5", node="a", port=18515)
        fabric.run("ibv_rc_pingpong -n 5 a", node="b")
        assert (len(fabric.status()["faults"]), len(other.status()["faults"])) == (0, 1)


def test_a_rule_strikes_and_its_finding_can_be_read_at_once(fabric):
    for count in (1, 2):
        fabric.fault("fail ibv_open_device count=1")
        assert fabric.run("ibv_devinfo", check=False).returncode != 0
        assert [it.kind for it in fabric.findings()] == ["fault_verb"] * count
    assert fabric.errors() == []
    with pytest.raises(SoftibError, match="drop"):
        fabric.fault("dorp any")


def test_a_command_that_fails_is_quoted(fabric):
    with pytest.raises(SoftibError, match=r"exited with 3\n--- stderr\nwhy$"):
        fabric.run("sh -c 'echo why >&2; exit 3'")
    with pytest.raises(SoftibError, match="exited with 1 before it listened on 7174"):
        fabric.start("false", port=7174)


def test_a_command_that_hangs_is_killed_and_the_fabric_shown(fabric):
    server = fabric.start("rping -s", port=7174)
    with pytest.raises(SoftibError, match=r"(?s)did not end in 0.1 s.*status\n.*7174"):
        server.wait(timeout=0.1)
    assert server.returncode == -signal.SIGKILL
    with pytest.raises(SoftibError, match="did not listen on 7000"):
        fabric.start("sleep 100", port=7000, timeout=0)


def test_stopping_ends_what_commands_left_behind():
    with Fabric() as fabric:
        orphan = fabric.run("sh -c 'sleep 100 & echo $!'").stdout.strip()
        server = fabric.start("rping -s", port=7174)
        directory = fabric.run("printenv SOFTIB_FABRIC").stdout.strip()
    assert server.returncode == -signal.SIGKILL
    assert is_gone(orphan)
    assert not os.path.exists(directory)
    with pytest.raises(SoftibError, match="stopped"):
        fabric.run("true")


def test_the_fabric_ends_with_a_python_that_is_killed(tmp_path):
    script = (
        "import os, softib; fabric = softib.Fabric();"
        "print(fabric._owner._child.pid, flush=True); os.kill(os.getpid(), 9)"
    )
    line, env = [sys.executable, "-c", script], {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(line, env=env, capture_output=True, timeout=60, check=False)
    assert is_gone(int(done.stdout))


def test_a_fabric_that_cannot_start_says_why():
    with pytest.raises(SoftibError, match="(?s)cannot start the fabric.*token-ring"):
        Fabric(link="token-ring")
