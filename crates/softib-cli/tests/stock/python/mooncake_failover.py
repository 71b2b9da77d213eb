"""Moves data to node b and back with Mooncake, before and while one of two NICs fails.

The argument is the rule that makes it fail.
"""

import ctypes
import random
import socket
import subprocess
import sys
import zlib

from mooncake.engine import TransferEngine  # type: ignore[import]

SIZE = 16 << 20

buffer = ctypes.create_string_buffer(SIZE)
address = ctypes.addressof(buffer)


def start() -> tuple[TransferEngine, str]:
    engine, host = TransferEngine(), socket.gethostname()
    assert engine.initialize(host, "P2PHANDSHAKE", "rdma", "") == 0
    assert engine.register_memory(address, SIZE) == 0
    return engine, f"{host}:{engine.get_rpc_port()}"


def target() -> None:
    """Says where its buffer is, and then the buffer's checksum for each line that it reads."""
    _engine, name = start()
    print(name, address, flush=True)
    for _ in sys.stdin:
        print(zlib.crc32(buffer.raw), flush=True)


def initiator(rule: str) -> None:
    engine, _ = start()
    command = ["ssh", "b", sys.executable, __file__, "target"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as peer:
        assert peer.stdin and peer.stdout
        name, remote = peer.stdout.readline().decode().split()
        for stage in ["healthy", "failing", "failed"]:
            if stage == "failing":
                subprocess.run(["softib", "fault", rule], check=True)
            data = random.Random(stage).randbytes(SIZE)
            buffer.raw = data
            assert engine.transfer_sync_write(name, address, int(remote), SIZE) == 0
            peer.stdin.write(b"\n")
            peer.stdin.flush()
            assert int(peer.stdout.readline()) == zlib.crc32(data)
            buffer.raw = bytes(SIZE)
            assert engine.transfer_sync_read(name, address, int(remote), SIZE) == 0
            assert buffer.raw == data
            print(f"{stage}: intact", flush=True)
    assert peer.returncode == 0


if sys.argv[1] == "target":
    target()
else:
    initiator(sys.argv[1])
