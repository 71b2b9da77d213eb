"""Runs action.yml's step as GitHub's runner would."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml


class Job:
    def __init__(self, repository, directory):
        self.action = yaml.safe_load((repository / "action.yml").read_text())
        self.directory, self.workspace = directory, directory / "work space"
        self.workspace.mkdir()
        self.env = {
            "PATH": "/usr/bin:/bin",
            "RUNNER_TEMP": str(directory),
            "GITHUB_ACTION_PATH": str(repository),
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_PATH": str(directory / "path"),
            "GITHUB_OUTPUT": str(directory / "output"),
        }

    def run(self, script, env=None):
        return subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.workspace,
            env={**self.env, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )

    def use(self, **given):
        inputs = {name: it["default"] for name, it in self.action["inputs"].items()}
        assert given.keys() <= inputs.keys()
        inputs.update(given)
        (step,) = self.action["runs"]["steps"]
        assert "${{" not in step["run"]
        env = {
            name: str(inputs[re.fullmatch(r"\$\{\{ inputs\.(\w+) }}", value)[1]])
            for name, value in step["env"].items()
        }
        done = self.run(step["run"], env)
        if (added := self.directory / "path").exists():
            self.env["PATH"] = ":".join(
                [*added.read_text().splitlines(), "/usr/bin:/bin"]
            )
        return done


@pytest.fixture
def job(repository, tmp_path):
    return Job(repository, tmp_path)


def test_the_steps_of_the_workflow_run(job, repository, packages):
    shutil.copytree(repository / "recipes/pytest", job.workspace, dirs_exist_ok=True)
    workflow = yaml.safe_load(
        (repository / "recipes/github-actions/rdma.yml").read_text()
    )
    steps = workflow["jobs"]["test"]["steps"]
    printed = ""
    for step in steps:
        if "/softib@" in step.get("uses", ""):
            done = job.use(package=packages["whl"], **step["with"])
        elif "run" in step:
            done = job.run(re.sub(".*apt-get install -y", "dpkg --status", step["run"]))
        else:
            continue
        assert done.returncode == 0, done.stdout
        printed += done.stdout
    assert "2 passed" in printed
    for artifact in steps[-1]["with"]["path"].split():
        assert (job.workspace / artifact).stat().st_size > 0


def test_an_error_fails_the_step_and_marks_its_line(job, packages, buggy):
    job.env["GITHUB_WORKSPACE"] = str(buggy.parent)
    command = f"{buggy}/failures wrongly reuse_a_send_buffer"
    done = job.use(package=packages["tar.gz"], command=command)
    assert done.returncode == 66
    marked = r"(?m)^::error title=softib%3A send_buffer_changed,file=src/\w+\.c,line=\d+::.*%0Afix: "
    assert re.search(marked, done.stdout), done.stdout
    name, path = (job.directory / "output").read_text().strip().split("=", 1)
    with open(path) as report:
        assert (name, json.load(report)["kind"]) == ("report", "send_buffer_changed")


def test_the_commands_status_is_the_steps(job, packages):
    command = "sh -c 'hostname; exit 3'"
    options = "--nodes a,b\n--node b"
    done = job.use(package=packages["whl"], command=command, options=options)
    assert done.returncode == 3
    assert done.stdout.startswith("b\n")


def test_inputs_stay_text(job, packages):
    code = "$(touch ran); `touch ran`"
    package = shutil.copy(packages["whl"], job.workspace / code)
    done = job.use(package=package, command=f"echo {code} > ran", report=f"-{code}")
    assert done.stdout.startswith(f"{code} > ran\n")
    assert job.use(package=package, command="true", options=code).returncode != 0
    assert sorted(os.listdir(job.workspace)) == [code, f"-{code}"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"command": "echo 'a"}, "cannot split the input `command`"),
        ({"options": "--strict"}, "needs a `command`"),
        ({"package": "missing.whl"}, "No such file"),
        ({"package": __file__}, "is not a softib wheel or tarball"),
        ({"command": "true", "report": "a\nb=c"}, "has a line break"),
    ],
)
def test_bad_input_is_named(job, packages, inputs, message):
    done = job.use(**{"package": packages["whl"], **inputs})
    assert done.returncode == 1
    assert re.fullmatch(f"::error title=softib::.*{message}.*\n", done.stdout)


def test_without_a_package_cargo_installs_the_actions_own_crate(job, repository):
    """A stand-in for cargo, since the real one would compile softib again."""
    (cargo := job.directory / "cargo").write_text(
        '#!/bin/sh\necho "$PWD $*"; install -D /bin/true "$6/bin/softib"'
    )
    cargo.chmod(0o755)
    job.env["PATH"] = f"{job.directory}:/usr/bin:/bin"
    expected = f"{repository}/crates/softib-cli install --locked --path . --root "
    assert job.use().stdout.startswith(expected)
    assert job.run("command -v softib").stdout.startswith(str(job.directory))
