# SPDX-License-Identifier: GPL-2.0
"""A test peer on b breaks each rule of docs/wire-format.md. It costs a that connection only."""
import socket
import struct

import pytest

from lab.host import until
from rds import (MIB, SYSCTL, Socket, connected, connection, counting, fresh_lane, needs,
                 parametrize, tracing)

PORT, HELLO = 18634, 0x40


def offer(source, target, tos, version=0x0301, fast=(0xfa57, 1, 16)):
    return (socket.inet_aton(source) + socket.inet_aton(target)
            + struct.pack(">HHB15xHBB", version, 3, tos, *fast)).hex()


def header(length=0, port=0, seq=1, ack=0, flags=0, credit=0, checksum=0):
    return struct.pack(">QQIHHBB4xH16x", seq, ack, length, port and 5, port, flags, credit,
                       checksum).hex()


GREETING = [f"send:{header(seq=7, flags=HELLO, credit=8)}", "expect:1"]


def frames(port):
    """name: (version of the fast format, the peer's steps, the reason)"""
    def send(*parts, fill=0):
        return f"send:{''.join(parts)}+{fill}"
    first = send(header(9000, port), fill=4096)
    return {
        "short": (0, [send("00" * 47)], "short_frame"),
        "overlong": (0, [send(header(5000, port), fill=5000)], "long_frame"),
        "trailing": (0, [send(header(10, port), fill=11)], "long_frame"),
        "short_fragment": (0, [first, send(header(9000, port), fill=100)], "short_frame"),
        "other_fragment": (0, [first, send(header(9000, port, 2), fill=4096)], "bad_fragment"),
        "too_long": (0, [send(header(MIB + 1, port), fill=4096)], "bad_length"),
        "checksum": (0, [send(header(1, port, checksum=1), fill=1)], "bad_checksum"),
        "map_length": (0, [send(header(4096, flags=1), fill=4096)], "bad_length"),
        "false_ack": (0, [send(header(ack=5))], "bad_ack"),
        "write_with_data": (0, ["write-imm"], "bad_opcode"),
        "no_greeting": (1, [send(header(1, port), fill=1)], "bad_greeting"),
        "two_greetings": (1, GREETING + GREETING[:1], "bad_greeting"),
        "tiny_window": (1, [send(header(flags=HELLO, credit=1))], "bad_credit"),
        "false_credits": (1, [*GREETING, send(header(seq=0, credit=200))], "bad_credit"),
        "unasked_verdict": (2, [*GREETING, send(header(seq=0, flags=0x20))], "bad_ack"),
        "half_header": (1, [*GREETING, send(header(1, port), fill=20)], "short_frame"),
        "fast_overlong": (1, [*GREETING, send(header(MIB, port), fill=69632)], "long_frame"),
        "shifted_pieces": (1, GREETING + [send(header(seq=0), header(12288, port), fill=4096)] * 3,
                           "bad_fragment"),
    }


def attack(a, b, data, steps, event):
    """Return what the peer printed, and the reasons that a gave."""
    bystander, _ = connected(a, b)
    before = connection(a, b)
    with counting(a) as grown, tracing(a, event) as hits:
        printed = b.run(f"rds-peer connect {b.address} {a.address} {PORT} {data} "
                        f"{' '.join(steps)} hangup")
        until("it is counted", lambda: "reason=" in a.shell.read("/sys/kernel/tracing/trace"))
    bystander.round_trip()
    assert connection(a, b)["last_drop"] == before["last_drop"]
    return printed, [hit["reason"] for _, _, hit in hits], grown


# iWARP has only the fast format, and there the device itself fails on an overlong frame.
ON_ANY_FABRIC = [name for name, (fast, _, _) in frames(0).items()
                 if fast and name != "fast_overlong"]


@needs("network")
@parametrize("fault", [pytest.param(name, marks=() if name in ON_ANY_FABRIC else needs("roce"))
                       for name in frames(0)])
def test_bad_frame(a, b, fault):
    tos = fresh_lane()
    victim = Socket(a, tos=tos)
    fast, steps, reason = frames(victim.port)[fault]
    data = offer(b.address, a.address, tos, fast=(0xfa57, fast, 16) if fast else (0, 0, 0))
    printed, reasons, grown = attack(a, b, data, steps, "rds_ib_conn_drop")
    assert reason in reasons and grown["ib_protocol_errors"] == 1, (reasons, printed)
    assert victim.has_nothing()


@needs("network")
@parametrize("fault", ("empty", "version", "source", "target", "no_chunks"))
def test_bad_request(a, b, fault):
    tos = fresh_lane()
    data, reason = {
        # RoCE pads private data with zeros.
        "empty": ("-", "bad_private_data" if a.provider == "siw" else "bad_version"),
        "version": (offer(b.address, a.address, tos, version=0x0500), "bad_version"),
        "source": (offer("192.0.2.77", a.address, tos), "bad_address"),
        "target": (offer(b.address, "192.0.2.77", tos), "bad_address"),
        "no_chunks": (offer(b.address, a.address, tos, fast=(0xfa57, 1, 0)), "bad_private_data"),
    }[fault]
    known = len(a.table("connections"))
    printed, reasons, grown = attack(a, b, data, [], "rds_ib_conn_refuse")
    # The zeros are for stock. A siw peer misses them if it sees the close first.
    assert printed.startswith("rejected" if a.provider == "siw" else "rejected 00000000"), printed
    assert reason in reasons, reasons
    assert grown["ib_protocol_errors"] == 1 and len(a.table("connections")) == known


@needs("network")
def test_newer_peer_is_answered_in_our_version_with_no_stale_bytes(a, b):
    tos = fresh_lane()
    receiver = Socket(a, tos=tos)
    printed = b.run(f"rds-peer connect {b.address} {a.address} {PORT} "
                    f"{offer(b.address, a.address, tos, fast=(0xfa57, 9, 99))} "
                    f"{' '.join(GREETING)} send:{header(3, receiver.port, flags=2)}+3 expect:4")
    established, hello, *_ = (line.split()[-1] for line in printed.splitlines())
    chunks, window, padded = (5, 19, 0) if a.provider == "siw" else (16, 6, 112)
    accept = offer(a.address, b.address, tos, fast=(0xfa57, 2, chunks))
    assert established == accept.ljust(padded, "0")
    assert hello[16:48] == "0" * 32 and hello[48:60] == f"40{window:02x}000{a.bounces:d}0100"
    assert hello[64:] == f"{7:016x}{0:016x}"  # the peer's incarnation, and nothing received
    assert receiver.receive().data == b"\xa5" * 3


@needs("network")
def test_cause_is_logged(a, b):
    def logged():
        b.run(f"rds-peer connect {b.address} {a.address} {PORT} {'00' * 32}")
        return "unsupported protocol version (bad_version)" in a.run("dmesg -c")
    a.run("dmesg -c")
    until("the rate limit lets it through", logged)


@needs("network")
def test_only_a_second_request_ends_a_connection(a, b):
    tos = fresh_lane()
    request = f"rds-peer connect {b.address} {a.address} {PORT} {offer(b.address, a.address, tos)}"
    left, _ = connected(a, b, tos=tos)
    before = connection(a, b, tos)
    with counting(a) as grown:
        b.run(request)
        left.round_trip()
    assert grown["ib_connect_refused"] >= 1 and connection(a, b, tos)["qp"] == before["qp"]
    b.run(request)
    until("it has ended", lambda: connection(a, b, tos)["last_drop"] == "stale")
    left.round_trip()


@needs("network")
def test_connections_are_limited_but_known_peers_return(a, b):
    left, _ = connected(a, b)
    a.set(f"{SYSCTL}/max_connections", 0)
    _, reasons, _ = attack(a, b, offer(b.address, a.address, fresh_lane()), [],
                           "rds_ib_conn_refuse")
    assert "too_many" in reasons
    with tracing(a, "rds_ib_conn_refuse") as hits:
        # This is refused as well, but because a still has the connection.
        b.run(f"rds-peer connect {b.address} {a.address} {PORT} {offer(b.address, a.address, 0)}")
        left.round_trip()
    assert "stale" in [hit["reason"] for _, _, hit in hits]
