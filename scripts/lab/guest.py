# SPDX-License-Identifier: GPL-2.0
"""The host's end of agent.c: one process in a guest."""
import mmap
import os
import socket
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from .system import LabError

# Only to tell a hang from a slow machine. A promise on time is checked in running time.
TIMEOUT = 300
SCRATCH = 1 << 22


class Sys(IntEnum):
    """Places in agent.c's table of system calls"""
    OPENAT = 0
    CLOSE = 1
    PREAD = 2
    MMAP = 3
    IOCTL = 4
    SOCKET = 5
    SENDMSG = 6
    RECVMSG = 7
    BIND = 8
    GETSOCKNAME = 9
    SETSOCKOPT = 10
    GETSOCKOPT = 11
    EXIT = 12
    KILL = 13
    UNSHARE = 14
    FINIT_MODULE = 15
    SETITIMER = 16
    SETUID = 17
    GETPID = 18
    CLOSE_RANGE = 19
    SCHED_SETAFFINITY = 20


class Op(IntEnum):
    CALL = 0
    POKE = 1
    PEEK = 2
    FILL = 3
    CHECK = 4
    RUN = 5
    REPEAT = 6
    CALL_FAILING = 7
    READ_FILE = 8
    WRITE_FILE = 9


class Reply(NamedTuple):
    value: int
    extra: int
    data: bytes

    def checked(self) -> "Reply":
        """Raise OSError if this is the result of a call that failed."""
        if self.value < 0:
            raise OSError(-self.value, os.strerror(-self.value))
        return self


class Hung(LabError):
    """A guest does not answer any more."""


def words(values: Sequence[int], count: int) -> bytes:
    padded = [*values, *[0] * (count - len(values))]
    return struct.pack(f"{count}Q", *(value % 2**64 for value in padded))


class Agent:
    """Requests run in order. Those that are queued go with the next one that is started."""

    def __init__(self, name: str, channel: socket.socket) -> None:
        self.name = name
        self.inbox = 0  # SCRATCH bytes for the results of calls
        self._channel = channel
        self._placed = 0
        self._queued: list[bytes] = []
        self._started = 1  # the greeting

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = self._channel.recv(size - len(data))
            except OSError as error:
                raise Hung(f"{self.name} does not answer: {error}") from None
            if not more:
                raise Hung(f"{self.name} has stopped")
            data += more
        return data

    def _add(self, op: Op, args: Sequence[int], data: bytes, more: bool) -> None:
        self._queued.append(struct.pack("IIQ", op, more, len(data)) + words(args, 8) + data)

    def queue(self, op: Op, *args: int, data: bytes = b"") -> None:
        self._add(op, args, data, more=True)

    def start(self, op: Op, *args: int, data: bytes = b"") -> None:
        self._add(op, args, data, more=False)
        self._channel.sendall(b"".join(self._queued))
        self._started, self._queued = len(self._queued), []

    def replies(self, timeout: float = TIMEOUT) -> list[Reply]:
        """Wait for the started request, and return its reply behind those of the queued ones."""
        self._channel.settimeout(timeout)
        replies = []
        for _ in range(self._started):
            value, extra, size = struct.unpack("qqQ", self._read(24))
            replies.append(Reply(value, extra, self._read(size)))
        return replies

    def finish(self, timeout: float = TIMEOUT) -> Reply:
        """Return the started request's reply. Raise OSError if a queued one has failed."""
        *earlier, last = self.replies(timeout)
        for reply in earlier:
            reply.checked()
        return last

    def ask(self, op: Op, *args: int, data: bytes = b"", timeout: float = TIMEOUT) -> Reply:
        self.start(op, *args, data=data)
        return self.finish(timeout)

    def call(self, number: Sys, *args: int) -> int:
        """Make a system call; raise OSError if it fails."""
        return self.ask(Op.CALL, number, *args).checked().value

    def interrupted(self, number: Sys, *args: int) -> int:
        """Make a system call that waits, and have a signal come every 0.2 s meanwhile."""
        on, off = (self.place(words([0, period] * 2, 4)) for period in (200000, 0))
        self.queue(Op.CALL, Sys.SETITIMER, 0, on, 0)
        self.queue(Op.CALL, number, *args)
        self.start(Op.CALL, Sys.SETITIMER, 0, off, 0)
        return self.replies()[-2].value

    def call_and_peek(self, address: int, size: int, number: Sys, *args: int) -> tuple[int, bytes]:
        """Make a system call, and return its result with the memory that it has filled in."""
        self.queue(Op.CALL, number, *args)
        self.start(Op.PEEK, address, size)
        *_, called, peeked = (reply.checked() for reply in self.replies())
        return called.value, peeked.data

    def greet(self) -> None:
        """Wait for a new process."""
        self._started, self._queued, self._placed = 1, [], 0
        self.inbox = self.finish().value

    def restart(self) -> None:
        """End the process, and with it all its sockets and memory, if it has been used."""
        if self._placed:
            self._queued = []
            self.start(Op.CALL, Sys.EXIT, 0)
            self.greet()

    def allocate(self, size: int) -> int:
        return self.call(Sys.MMAP, 0, size, mmap.PROT_READ | mmap.PROT_WRITE,
                         mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    def reserve(self, size: int) -> int:
        """Return the address of scratch memory, which later calls reuse in time."""
        size += -size % 8
        if self._placed + size > SCRATCH:
            self._placed = 0
        self._placed += size
        return self.inbox + SCRATCH + self._placed - size

    def place(self, data: bytes) -> int:
        """Return the address at which the next request finds the data."""
        address = self.reserve(len(data))
        self.queue(Op.POKE, address, data=data)
        return address

    def peek(self, address: int, size: int) -> bytes:
        return self.ask(Op.PEEK, address, size).data

    def open(self, path: str) -> int:
        return self.call(Sys.OPENAT, 0, self.place(f"{path}\0".encode()), os.O_RDONLY)

    def pread(self, descriptor: int, size: int, offset: int) -> bytes:
        return self.call_and_peek(self.inbox, size, Sys.PREAD, descriptor, self.inbox, size,
                                  offset)[1]

    def write(self, path: str, data: object) -> None:
        """Write bytes to a file, or anything else as a line, without starting a command."""
        contents = data if isinstance(data, bytes) else f"{data}\n".encode()
        self.ask(Op.WRITE_FILE, data=f"{path}\0".encode() + contents).checked()

    def read(self, path: str) -> str:
        return self.ask(Op.READ_FILE, data=path.encode()).checked().data.decode()

    def try_run(self, command: str, timeout: float = TIMEOUT) -> tuple[int, str]:
        reply = self.ask(Op.RUN, data=f"exec 2>&1; {command}".encode(), timeout=timeout)
        return reply.value, reply.data.decode(errors="replace")
