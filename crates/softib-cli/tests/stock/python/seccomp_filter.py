"""Compiles a container engine's seccomp profile, for a process with no capabilities.

Reads the profile's JSON from standard input, and writes BPF to standard output.
"""

import json
import platform
import sys
from typing import Any

import seccomp  # type: ignore

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def applies(rule: dict[str, Any]) -> bool:
    needs = rule.get("includes") or {}
    return not needs.get("caps") and ARCHITECTURE in needs.get("arches", [ARCHITECTURE])


def comparison(argument: dict[str, Any]) -> Any:
    operator = getattr(seccomp, argument["op"].removeprefix("SCMP_CMP_"))
    return seccomp.Arg(
        argument["index"], operator, argument["value"], argument["valueTwo"]
    )


def main() -> None:
    profile = json.load(sys.stdin)
    program = seccomp.SyscallFilter(seccomp.ERRNO(profile["defaultErrnoRet"]))
    for rule in filter(applies, profile["syscalls"]):
        allows = rule["action"] == "SCMP_ACT_ALLOW"
        action = seccomp.ALLOW if allows else seccomp.ERRNO(rule["errnoRet"])
        for name in rule["names"]:
            # Negative for the calls of other architectures.
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                program.add_rule(action, name, *map(comparison, rule.get("args") or []))
    program.export_bpf(sys.stdout)


main()
