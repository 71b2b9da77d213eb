"""Writes a buffer to node b with NIXL, and reads it back."""

import ctypes
import os
import pickle
import random
import socket
import subprocess
import sys

from nixl_cu12._api import nixl_agent  # type: ignore[import]

SIZE = 16 << 20
DATA = random.Random(1).randbytes(SIZE)

agent = nixl_agent(socket.gethostname())
buffer = ctypes.create_string_buffer(SIZE)
address = ctypes.addressof(buffer)
agent.register_memory([(address, SIZE, 0, "")], "DRAM")


def target() -> None:
    # NIXL and UCX log to the standard output, so the metadata goes by a file.
    with open("metadata", "wb") as file:
        pickle.dump((agent.get_agent_metadata(), address), file)
    for awaited in [b"WRITE", b"READ"]:
        while not agent.check_remote_xfer_done("a", awaited):
            os.sched_yield()
        assert buffer.raw == DATA


def initiator() -> None:
    os.mkfifo("metadata")
    peer = subprocess.Popen(
        ["ssh", "b", f"cd {os.getcwd()} &&", sys.executable, __file__, "target"]
    )
    with open("metadata", "rb") as file:
        metadata, remote = pickle.load(file)
    os.remove("metadata")
    name = agent.add_remote_agent(metadata)
    here, there = (
        agent.get_xfer_descs([(at, SIZE, 0)], "DRAM") for at in [address, remote]
    )
    for operation, before in [("WRITE", DATA), ("READ", bytes(SIZE))]:
        buffer.raw = before
        transfer = agent.initialize_xfer(
            operation, here, there, name, operation.encode()
        )
        state = agent.transfer(transfer)
        while state == "PROC":
            state = agent.check_xfer_state(transfer)
        assert state == "DONE" and buffer.raw == DATA
        transfer.release()
    assert peer.wait() == 0
    print("both ways: intact", flush=True)


if sys.argv[1:] == ["target"]:
    target()
else:
    initiator()
# NIXL 1.5 crashes in its destructors, without softib too.
os._exit(0)
