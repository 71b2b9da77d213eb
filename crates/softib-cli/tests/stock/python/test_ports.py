"""Scenes on nodes a and b. Sockets keep their names in any process, so b's are made there and handed to a."""

import errno
import os
import select
import socket
import struct
import subprocess
import sys
import threading
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM, SOL_SOCKET

PORT = 5600
socket.setdefaulttimeout(60)


def bound(address, port=PORT, kind=SOCK_STREAM, is_ipv6_only=False):
    made = socket.socket(AF_INET6 if ":" in address else AF_INET, kind)
    if is_ipv6_only:
        made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    made.bind((address, port))
    if kind == SOCK_STREAM:
        made.listen()
    return made


def on_b(*arguments):
    ours, theirs = socket.socketpair()
    command = [
        "softib",
        "run",
        "--node",
        "b",
        "--",
        sys.executable,
        __file__,
        "hand_over",
    ]
    subprocess.run([*command, repr(arguments)], stdin=theirs, check=True)
    return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def hand_over(arguments):
    made = bound(*eval(arguments))
    socket.send_fds(socket.socket(fileno=0), [b"."], [made.fileno()])
    os._exit(0)


def error_of(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def pair(listener, address):
    client = socket.create_connection((address, PORT))
    return client, listener.accept()[0]


def fault(rule):
    subprocess.run(["softib", "fault", rule], check=True)


def is_quiet(*sockets):
    return not select.select(sockets, [], [], 0.3)[0]


def own_ports():
    theirs = on_b("0.0.0.0")
    assert error_of(socket.create_connection, ("a", PORT)) == "ECONNREFUSED"
    assert error_of(socket.create_connection, ("fd00::2", PORT)) == "ECONNREFUSED"
    assert error_of(socket.create_connection, ("10.0.0.9", PORT)) == "EHOSTUNREACH"
    assert error_of(bound, "10.0.0.2") == "EADDRNOTAVAIL"
    assert error_of(bound, "0.0.0.0", 80) in ("EACCES", None)
    held = [
        bound("10.0.0.1"),
        bound("10.0.1.1"),
        bound("127.0.0.1"),
        bound("::", is_ipv6_only=True),
    ]
    for address in "10.0.0.1", "0.0.0.0", "fd00::1":
        assert error_of(bound, address) == "EADDRINUSE", address
    for listener, address in zip(
        [theirs, *held], ["10.0.1.2", "10.0.0.1", "10.0.1.1", "127.0.0.1", "::1"]
    ):
        assert pair(listener, address)[1].getsockname()[:2] == (address, PORT)
    assert theirs.getsockname() == ("0.0.0.0", PORT)

    first = bound("10.0.0.1", PORT + 1)
    first.close()
    dual = bound("::", PORT + 1)
    assert error_of(bound, "10.0.0.1", PORT + 1) == "EADDRINUSE"
    assert bound("0.0.0.0", PORT + 1, SOCK_DGRAM) and dual
    unnamed = socket.socket()
    unnamed.listen()
    socket.create_connection(("a", unnamed.getsockname()[1]))
    anywhere = on_b("0.0.0.0", 0)
    socket.create_connection(("b", anywhere.getsockname()[1]))
    assert (
        error_of(socket.create_connection, ("a", anywhere.getsockname()[1]))
        == "ECONNREFUSED"
    )


def streams():
    listener = on_b("::")
    for near, far in (
        ("10.0.0.1", "10.0.0.2"),
        ("10.0.1.1", "10.0.1.2"),
        ("fd00::1", "fd00::2"),
    ):
        client, server = pair(listener, far)
        mapped = "" if ":" in far else "::ffff:"
        assert (client.getsockname()[0], client.getpeername()[:2]) == (
            near,
            (far, PORT),
        )
        assert server.getsockname()[:2] == (mapped + far, PORT)
        assert server.getpeername()[:2] == (mapped + near, client.getsockname()[1])

    sent = os.urandom(20 << 20)
    threading.Thread(
        target=lambda: (client.sendall(sent), client.shutdown(socket.SHUT_WR))
    ).start()
    assert server.makefile("rb").read() == sent
    server.sendall(b"last")
    server.close()
    assert client.makefile("rb").read() == b"last"

    client, server = pair(listener, "b")
    server.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    server.close()
    assert error_of(client.recv, 1) == "ECONNRESET"

    for _ in range(20):
        client, server = pair(listener, "b")
        client.send(bytes(1 << 22))
        server.recv(1)
        server.close()
        assert error_of(client.recv, 1) == "ECONNRESET"


def second_attempt():
    listener, client = on_b("::"), socket.socket()
    assert error_of(client.connect, ("b", PORT + 1)) == "ECONNREFUSED"
    client.connect(("b", PORT))
    assert error_of(client.connect, ("b", PORT)) in ("EISCONN", None)
    assert listener.accept() and is_quiet(listener)


def datagrams():
    early = socket.socket(AF_INET, SOCK_DGRAM)
    early.connect(("10.0.1.2", PORT))
    theirs, ours = (
        on_b("0.0.0.0", PORT, SOCK_DGRAM.value),
        bound("0.0.0.0", PORT, SOCK_DGRAM),
    )
    early.send(b"early")
    assert theirs.recvfrom(9) == (b"early", early.getsockname())
    assert early.getsockname()[0] == "10.0.1.1"

    for host, source in (
        ("10.0.0.2", "10.0.0.1"),
        ("10.0.1.2", "10.0.1.1"),
        ("10.0.0.2", "10.0.0.1"),
    ):
        ours.sendmsg([b"x" * 60000], [], 0, (host, PORT))
        data, _, _, sender = theirs.recvmsg(65536)
        assert (len(data), sender) == (60000, (source, PORT))
    assert is_quiet(ours)

    ours.setsockopt(SOL_SOCKET, socket.SO_BROADCAST, 1)
    ours.setsockopt(
        socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, bytes([239, 1, 1, 1, 10, 0, 0, 1])
    )
    for everyone in "10.0.0.255", "239.1.1.1":
        ours.sendto(b"all", (everyone, PORT))
        assert ours.recvfrom(9) == theirs.recvfrom(9) == (b"all", ("10.0.0.1", PORT))

    echo = bound("10.0.1.1", PORT + 1, SOCK_DGRAM)
    early.connect(("10.0.1.1", PORT + 1))
    early.send(b"echo")
    echo.sendto(*echo.recvfrom(9))
    assert early.recv(9) == b"echo"


def cut(rule):
    listener, inbox = on_b("0.0.0.0"), on_b("0.0.0.0", PORT, SOCK_DGRAM.value)
    (client, server), (leaver, left) = pair(listener, "b"), pair(listener, "b")
    outbox = socket.socket(AF_INET, SOCK_DGRAM)
    fault(rule)
    client.send(b"there")
    server.send(b"back")
    leaver.close()
    outbox.sendto(b"lost", ("b", PORT))
    quitter, waiter = socket.socket(), socket.socket()
    for caller in quitter, waiter:
        caller.setblocking(False)
        assert caller.connect_ex(("b", PORT)) == errno.EINPROGRESS
    assert is_quiet(client, server, left, inbox, listener)
    assert not select.select([], [quitter, waiter], [], 0)[1]
    quitter.close()

    fault("heal")
    assert (server.recv(9), client.recv(9), left.recv(9)) == (b"there", b"back", b"")
    assert listener.accept()[1] == waiter.getsockname() and is_quiet(listener)
    outbox.sendto(b"found", ("b", PORT))
    assert inbox.recv(9) == b"found"


def other_rail():
    listener = on_b("0.0.0.0")
    (cut_client, _held), (client, server) = (
        pair(listener, "10.0.0.2"),
        pair(listener, "10.0.1.2"),
    )
    fault("down b/softib0")
    cut_client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 300)
    cut_client.send(b".")
    assert error_of(cut_client.recv, 1) == "ETIMEDOUT"
    client.send(b".")
    assert server.recv(1) == b"."


def crash():
    listener = on_b("0.0.0.0")
    client, server = pair(listener, "b")
    client.send(b".")
    server.recv(1)
    fault("crash b")
    assert error_of(server.recv, 1) == "ECONNRESET"
    server.close()
    assert is_quiet(client)
    client.send(b".")
    assert error_of(client.recv, 1) == "ECONNRESET"
    pair(listener, "b")


def machine(*run):
    stream = bound("127.0.0.1", 0)
    port = stream.getsockname()[1]
    echo = bound("127.0.0.1", 0, SOCK_DGRAM)
    command = [
        *run,
        sys.executable,
        __file__,
        "use_machine",
        str(port),
        str(echo.getsockname()[1]),
    ]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    for _ in runs:
        echo.sendto(*echo.recvfrom(9))
    # Both runs hold their ports until these close.
    clients = [stream.accept()[0] for _ in range(2 * len(runs))]
    assert [client.recv(9) for client in clients] == [b"."] * len(clients)
    clients.clear()
    assert [it.wait() for it in runs] == [0, 0]


def use_machine(port, udp_port):
    service, echo = ("127.0.0.1", int(port)), ("127.0.0.1", int(udp_port))
    own = bound("0.0.0.0", kind=SOCK_DGRAM)
    own.sendto(b"echo", echo)
    assert own.recvfrom(9) == (b"echo", echo)
    assert error_of(socket.create_connection, ("a", int(port))) == "ECONNREFUSED"
    clients = [
        socket.create_connection(service, source_address=it)
        for it in (None, ("0.0.0.0", 0))
    ]
    held = bound("0.0.0.0"), bound("0.0.0.0", int(port))
    for client in clients:
        assert client.getpeername() == service
        client.send(b".")
    assert clients[0].recv(1) == b"" and held


globals()[sys.argv[1]](*sys.argv[2:])
print("passed")
