# SPDX-License-Identifier: GPL-2.0
"""AF_RDS sockets and memory in a guest, driven from the host."""
import ctypes
import errno
import itertools
import socket
import struct
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pytest

from lab.guest import TIMEOUT, Op, Sys, words
from lab.host import DEBUGFS, SOL_RDS, until

KIB, MIB, PAGE = 1 << 10, 1 << 20, 4096
CANCEL_SENT_TO, GET_MR, FREE_MR, RECVERR, CONG_MONITOR, GET_MR_FOR_DEST, TRANSPORT = (
    1, 2, 3, 5, 6, 7, 8)
RDMA_ARGS, RDMA_DEST, RDMA_MAP, RDMA_STATUS, CONG_UPDATE, FADD, CSWP, MASKED_FADD, MASKED_CSWP = (
    range(1, 10))
WRITE, FENCE, INVALIDATE, USE_ONCE, NOTIFY, SILENT = 1, 2, 4, 8, 0x20, 0x40
SUCCESS, REMOTE_ERROR, CANCELED, DROPPED, OTHER_ERROR = range(5)
SIOCRDSSETTOS = 0x89e0
CONTROL_ROOM = 1024
SYSCTL = "/proc/sys/net/rds/ib"
BACKENDS = ("frmr", "fmr")
SHORT_SENDS = "u8 4 0xff at 28"  # for Host.drop(): the opcode of RoCE's one-packet SEND
DEVICE_ACKS = "u8 0x11 0xff at 28"  # and that of its acknowledgement
TRACING = "/sys/kernel/tracing"

core, needs, parametrize = pytest.mark.core, pytest.mark.needs, pytest.mark.parametrize

_seeds = itertools.count(1)
_lanes = itertools.cycle(range(1, 256))


def fresh_lane():
    """A TOS that has no connection yet."""
    return next(_lanes)


@contextmanager
def raises(*codes):
    with pytest.raises(OSError) as caught:  # noqa: PT011 (the number is checked below)
        yield
    assert caught.value.errno in codes


class Header(ctypes.Structure):
    """A struct msghdr of a 64-bit guest, followed by its one iovec and its address."""
    _fields_ = (("name", ctypes.c_uint64), ("namelen", ctypes.c_uint32),
                ("iov", ctypes.c_uint64), ("iovlen", ctypes.c_uint64),
                ("control", ctypes.c_uint64), ("controllen", ctypes.c_uint64),
                ("flags", ctypes.c_int32),
                ("iov_base", ctypes.c_uint64), ("iov_len", ctypes.c_uint64),
                ("address", ctypes.c_uint8 * 32))


@dataclass
class Buffer:
    agent: object
    address: int
    size: int
    seed: int = 0
    start: int = 0

    def __getitem__(self, part):
        first, last, _ = part.indices(self.size)
        return Buffer(self.agent, self.address + first, last - first, self.seed, self.start + first)

    def fill(self):
        self.seed, self.start = next(_seeds), 0
        self.agent.ask(Op.FILL, self.address, self.size, self.seed, 0)
        return self

    def holds(self, other):
        """Are the bytes those that `other` was filled with?"""
        return self.size == other.size and self.agent.ask(
            Op.CHECK, self.address, self.size, other.seed, other.start).value < 0

    def is_intact(self):
        return self.holds(self)

    def changed_pages(self):
        return 0 if self.is_intact() else sum(
            not self[at:at + PAGE].is_intact() for at in range(0, self.size, PAGE))

    def words(self):
        return struct.unpack(f"{self.size // 8}Q", self.agent.peek(self.address, self.size))

    def set_words(self, *values):
        self.agent.ask(Op.POKE, self.address, data=words(values, len(values)))
        return self


@dataclass
class Received:
    length: int
    flags: int
    payload: Buffer
    port: int
    cookie: int = 0
    statuses: list = field(default_factory=list)
    uncongested: int = 0

    @property
    def data(self):
        return self.payload.agent.peek(self.payload.address, self.payload.size)


def control(kind, body):
    return struct.pack("Qii", 16 + len(body), SOL_RDS, kind) + body + bytes(-len(body) % 8)


def sockaddr(ip, port):
    if ":" not in ip:
        return struct.pack("<H", socket.AF_INET) + struct.pack(
            ">H4s8x", port, socket.inet_aton(ip))
    scope = 2 if ip.startswith("fe80") else 0  # eth0
    return struct.pack("<H", socket.AF_INET6) + struct.pack(
        ">H4x16s", port, socket.inet_pton(socket.AF_INET6, ip)) + struct.pack("<I", scope)


def port_of(name):
    return int.from_bytes(name[2:4], "big")


class Socket:
    def __init__(self, host, tos=0, ip=None, buffers=4 * MIB, process=0, transport=0, port=0):
        self.host, self.agent, self.ip = host, host.agents[process], ip or host.address
        self.peer = None
        self._messages, self._statuses = [], []
        self.fd = self.agent.call(Sys.SOCKET, socket.AF_RDS, socket.SOCK_SEQPACKET, 0)
        self._queue_option(SOL_RDS, TRANSPORT, struct.pack("i", transport))
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF) if buffers else ():
            self._queue_option(socket.SOL_SOCKET, option, struct.pack("i", buffers))
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._queue_option(socket.SOL_SOCKET, option, struct.pack("qq", TIMEOUT // 3, 0))
        if tos:
            self.agent.queue(Op.CALL, Sys.IOCTL, self.fd, SIOCRDSSETTOS,
                             self.agent.place(bytes([tos])))
        name = sockaddr(self.ip, port)
        place = self.agent.place(name + struct.pack("i", len(name)))
        self.agent.queue(Op.CALL, Sys.BIND, self.fd, place, len(name))
        _, bound = self.agent.call_and_peek(place, len(name), Sys.GETSOCKNAME, self.fd, place,
                                            place + len(name))
        self.port = port_of(bound)

    def _queue_option(self, level, name, value):
        self.agent.queue(Op.CALL, Sys.SETSOCKOPT, self.fd, level, name, self.agent.place(value),
                         len(value))

    @property
    def name(self):
        return sockaddr(self.ip, self.port)

    def option(self, name, value, level=SOL_RDS):
        self.agent.call(Sys.SETSOCKOPT, self.fd, level, name, self.agent.place(value), len(value))

    def keep_to_one_shard(self):
        """Bind the socket's process to the first CPU."""
        self.agent.call(Sys.SCHED_SETAFFINITY, 0, 8, self.agent.place(words([1], 1)))

    def close(self):
        self.agent.call(Sys.CLOSE, self.fd)

    def buffer(self, size, offset=0):
        """New memory, filled with a pattern of its own."""
        return Buffer(self.agent, self.agent.allocate(size + offset + 1) + offset, size).fill()

    def _place_header(self, name, address, size, controls):
        base = self.agent.reserve(ctypes.sizeof(Header) + len(controls))
        header = Header(name=base + Header.address.offset, namelen=len(name),
                        iov=base + Header.iov_base.offset, iovlen=1,
                        control=base + ctypes.sizeof(Header), controllen=len(controls),
                        iov_base=address, iov_len=size, address=tuple(name))
        self.agent.queue(Op.POKE, base, data=bytes(header) + controls)
        return base

    def header(self, payload=b"", controls=b"", to=None):
        """Lay out a struct msghdr in the guest, and return its address."""
        if isinstance(payload, bytes):
            payload = Buffer(self.agent, self.agent.place(payload), len(payload))
        return self._place_header(to or self.peer.name, payload.address, payload.size, controls)

    def send(self, payload=b"", controls=b"", to=None, flags=0):
        return self.agent.call(Sys.SENDMSG, self.fd, self.header(payload, controls, to), flags)

    def repeat(self, rounds, *calls, watched=0, copy=0):
        """Make calls over and over in the guest. Return the reply, and the watched words."""
        assert len(calls) <= 4  # the agent's room
        spare = self.agent.reserve(8)
        reply = self.agent.ask(Op.REPEAT, rounds, watched or spare, copy or spare,
                               data=b"".join(words(call, 7) for call in calls))
        return reply, [word for word, in struct.iter_unpack("Q", reply.data)]

    def send_many(self, count, payload=b"", controls=b"", flags=0):
        """Send until a call fails, and return how many did not."""
        call = (Sys.SENDMSG, self.fd, self.header(payload, controls), flags)
        return len(self.repeat(count, call)[1])

    def drain(self, count, flags=0):
        """Receive until a call fails, and return how many did not."""
        header = self._place_header(b"", self.agent.inbox, 0, b"")
        return len(self.repeat(count, (Sys.RECVMSG, self.fd, header, flags))[1])

    def next(self, room=MIB, flags=0, into=None):
        """One recvmsg: a message or some notifications."""
        agent = self.agent
        into = agent.inbox if into is None else into
        base = self._place_header(bytes(28), into, room, bytes(CONTROL_ROOM))
        length, raw = agent.call_and_peek(base, ctypes.sizeof(Header) + CONTROL_ROOM,
                                          Sys.RECVMSG, self.fd, base, flags)
        header = Header.from_buffer_copy(raw)
        got = Received(length, header.flags, Buffer(agent, into, min(length, room)),
                       port_of(header.address))
        controls = raw[ctypes.sizeof(Header):][:header.controllen]
        while controls:
            size, _, kind, value = struct.unpack_from("QiiQ", controls)
            if kind == RDMA_STATUS:
                got.statuses.append((value, struct.unpack_from("i", controls, 24)[0]))
            got.cookie = value if kind == RDMA_DEST else got.cookie
            got.uncongested = value if kind == CONG_UPDATE else got.uncongested
            controls = controls[size + -size % 8:]
        return got

    def receive(self):
        """The next message. Notifications that come first are kept for status()."""
        while not self._messages:
            self._sort(self.next(into=self.agent.allocate(MIB)))
        return self._messages.pop(0)

    def status(self):
        """The next notification, as (token, status)."""
        while not self._statuses:
            self._sort(self.next(into=self.agent.allocate(MIB)))
        return self._statuses.pop(0)

    def _sort(self, got):
        self._statuses += got.statuses
        self._messages += [] if got.statuses else [got]

    def has_nothing(self):
        with suppress(BlockingIOError):
            self._sort(self.next(flags=socket.MSG_DONTWAIT))
        return not self._messages and not self._statuses

    def round_trip(self):
        """Exchange a message each way. All that either sent before has then been acked."""
        for sender in (self, self.peer):
            sender.send(b"turn")
            assert sender.peer.receive().data == b"turn"

    def region(self, buffer, flags=0):
        """Return a struct rds_get_mr_args, and where the cookie will be."""
        cookie = Buffer(self.agent, self.agent.reserve(8), 8)
        return words([buffer.address, buffer.size, cookie.address, flags], 4), cookie

    def get_mr(self, buffer, flags=0):
        args, cookie = self.region(buffer, flags)
        self.option(GET_MR, args)
        return cookie.words()[0]

    def free_mr(self, cookie, flags=0):
        self.option(FREE_MR, words([cookie, flags], 2))

    def offer(self, buffer, flags=0, backend="frmr", payload=b"key", to=None):
        """Register a buffer and send its key. Return the cookie."""
        if backend == "fmr":
            cookie = self.get_mr(buffer, flags)
            self.send(payload, control(RDMA_DEST, words([cookie], 1)), to)
            return cookie
        if self.host.module == "stock":  # it registers only on a connection that is up
            self.round_trip()
        args, cookie = self.region(buffer, flags)
        self.send(payload, control(RDMA_MAP, args), to)
        return cookie.words()[0]

    def share(self, buffer, flags=0, backend="frmr"):
        """Offer a buffer and see the key arrive."""
        cookie = self.offer(buffer, flags, backend)
        assert self.peer.receive().cookie == cookie != 0
        return cookie

    def operation(self, cookie, buffers, flags, offset=0, token=0):
        buffers = buffers if isinstance(buffers, list) else [buffers]
        vectors = [word for buffer in buffers for word in (buffer.address, buffer.size)]
        return control(RDMA_ARGS, words(
            [cookie, offset, sum(vectors[1::2]), self.agent.place(words(vectors, len(vectors))),
             len(buffers), flags, token], 7))

    def rdma(self, cookie, buffers, flags, offset=0, token=0, payload=b"done", to=None):
        self.send(payload, self.operation(cookie, buffers, flags, offset, token), to)

    def transfer(self, cookie, buffers, flags, offset=0):
        """Do an operation that must succeed, and see its message arrive."""
        self.rdma(cookie, buffers, flags | NOTIFY, offset, token=7)
        status = self.status()
        assert status == (7, SUCCESS), status
        assert self.peer.receive().data == b"done"

    def can_write(self, cookie, target):
        """Check that the key works and names the target."""
        source = self.buffer(target.size)
        self.transfer(cookie, source, WRITE)
        return target.holds(source)

    def is_refused(self, cookie, size=1, offset=0, flags=WRITE):
        """Try an operation, and wait out the reset if it fails."""
        self.round_trip()
        self.rdma(cookie, self.buffer(size), flags | NOTIFY, offset, token=9)
        token, status = self.status()
        if status == SUCCESS:
            assert self.peer.receive().data == b"done"
        self.round_trip()
        assert token == 9 and status in (SUCCESS, REMOTE_ERROR)
        return status != SUCCESS

    def atomic_args(self, kind, cookie, result, *operands, flags, offset=0, token=0):
        return control(kind, words([cookie, result.address, offset, *operands], 7)
                       + words([flags, token], 2))

    def atomic(self, *args, flags=NOTIFY, **options):
        self.send(b"" if flags & SILENT else b"done",
                  self.atomic_args(*args, flags=flags, **options))


def pair(a, b, ips=(None, None), **options):
    left, right = Socket(a, ip=ips[0], **options), Socket(b, ip=ips[1], **options)
    left.peer, right.peer = right, left
    return left, right


def connected(a, b, **options):
    left, right = pair(a, b, **options)
    left.round_trip()
    return left, right


def ours(*hosts):
    return next(host for host in hosts if host.module == "ours")


def connection(host, peer, tos=0):
    rows = [row for row in host.table("connections")
            if row.get("peer") == f"::ffff:{peer.address}" and row["tos"] == str(tos)
            and row["local"] == f"::ffff:{host.address}"]
    return rows[0] if rows else {"state": "none"}


def reset(host, peer, tos=0):
    host.shell.write(f"{DEBUGFS}/reset", connection(host, peer, tos)["id"].encode())


def pool(host, name):
    row = next(row for row in host.table("pools") if row.get("pool") == name)
    return {key: int(value) for key, value in row.items() if value.isdigit()}


@contextmanager
def counting(host):
    """Yield a dict that ends up with the growth of each counter."""
    before, growth = host.counters(), {}
    yield growth
    growth.update((name, value - before[name]) for name, value in host.counters().items())


@contextmanager
def tracing(host, *events, on=None):
    """Yield a list that ends up with (seconds, event, fields) for each hit.

    The field softirq tells whether the event came in one, and pid names the current task.
    With a connection's row, leave out the work of other QPs: earlier cases' lanes may be busy.
    """
    hits = []
    host.shell.write(f"{TRACING}/trace", b"")
    host.undo.callback(host.shell.write, f"{TRACING}/set_event", b"")
    host.shell.write(f"{TRACING}/set_event", " ".join(events))
    yield hits
    host.shell.write(f"{TRACING}/set_event", b"")
    for line in host.shell.read(f"{TRACING}/trace").splitlines():
        if line.startswith("#"):
            continue
        head, event, details = line.split(": ", 2)
        hit = dict(word.split("=") for word in details.split())
        hit["softirq"] = head.split()[-2][2] == "s"
        hit["pid"] = int(head.partition("[")[0].rpartition("-")[2])
        if not on or hit.get("qp") in (None, on["qp"]):
            hits.append((float(head.split()[-1]), event, hit))


def reload(host, parameters):
    """Load our module with other parameters until the test is over."""
    def load(wanted):
        for agent in host.agents:
            agent.restart()
        host.check_idle()
        if host.module:
            host.unload()
        host.load("ours", wanted)
    host.undo.callback(load, host.parameters)
    load(parameters)


def replace_device(host, fabric=""):
    fabric = fabric or host.fabric
    host.remove_device()
    host.add_device(fabric)


def inject(host, fault, times=1, skip=0, probability=100):
    """Make a fault point of the module fail."""
    folder = f"{DEBUGFS}/fail_{fault}"
    for name, value in (("space", skip + 1), ("times", times), ("probability", probability)):
        host.shell.write(f"{folder}/{name}", value)
    host.undo.callback(host.restore, f"{folder}/probability", 0)


def has_struck(host, fault):
    return int(host.shell.read(f"{DEBUGFS}/fail_{fault}/times")) == 0


def flows(host, amount=20):
    """Wait until the host has received some more messages."""
    start = host.counters()["recv_queued"]
    until("traffic flows", lambda: host.counters()["recv_queued"] >= start + amount)


def running_time(*hosts):
    """A clock in seconds that leaves out the time for which the machine has held these VMs up."""
    return time.monotonic() - sum(host.seconds_stalled() for host in hosts)


@contextmanager
def within(seconds, *hosts):
    """Fail if the block takes longer, in running time."""
    start = running_time(*hosts)
    yield
    assert running_time(*hosts) - start < seconds


def lone_message_is_acked(a, b, tos):
    """Return a new pair whose one message b has read, and has acked within a second."""
    left, right = connected(a, b, tos=tos)
    left.send(b"read")
    assert right.receive().data == b"read"
    with within(1, a, b):
        until("it is acked", lambda: not a.info(10004))
    return left, right


def settle():
    """Give what must not happen the time to happen."""
    time.sleep(0.15)


def eventually(call, *codes):
    """Repeat a call while it fails with one of the errors."""
    result = []

    def attempt():
        try:
            result.append(call())
        except OSError as error:
            assert error.errno in (codes or (errno.EAGAIN,)), error
        return result
    until("the call succeeds", attempt)
    return result[0]
