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

TIMEOUT = 90.0
SCRATCH = 1 << 22


class Sys(IntEnum):
    """System calls of x86-64"""
    READ = 0
    WRITE = 1
    OPEN = 2
    CLOSE = 3
    MMAP = 9
    IOCTL = 16
    SOCKET = 41
    SENDMSG = 46
    RECVMSG = 47
    BIND = 49
    GETSOCKNAME = 51
    SETSOCKOPT = 54
    GETSOCKOPT = 55
    EXIT = 60
    KILL = 62
    UNSHARE = 272
    FINIT_MODULE = 313


class Op(IntEnum):
    CALL = 0
    POKE = 1
    PEEK = 2
    FILL = 3
    CHECK = 4
    RUN = 5
    REPEAT = 6
    CALL_FAILING = 7


class Reply(NamedTuple):
    value: int
    extra: int
    data: bytes


class Hung(LabError):
    """A guest does not answer any more."""


def words(values: Sequence[int], count: int) -> bytes:
    padded = [*values, *[0] * (count - len(values))]
    return struct.pack(f"{count}Q", *(value % 2**64 for value in padded))


class Agent:
    def __init__(self, name: str, channel: socket.socket) -> None:
        self.name = name
        self.inbox = 0  # SCRATCH bytes for the results of calls
        self._channel = channel
        self._placed = 0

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

    def start(self, op: Op, *args: int, data: bytes = b"") -> None:
        self._channel.sendall(words([op, len(data), *args], 10) + data)

    def finish(self, timeout: float = TIMEOUT) -> Reply:
        self._channel.settimeout(timeout)
        value, extra, size = struct.unpack("qqQ", self._read(24))
        return Reply(value, extra, self._read(size))

    def ask(self, op: Op, *args: int, data: bytes = b"", timeout: float = TIMEOUT) -> Reply:
        self.start(op, *args, data=data)
        return self.finish(timeout)

    def call(self, number: int, *args: int) -> int:
        """Make a system call; raise OSError if it fails."""
        value = self.ask(Op.CALL, number, *args).value
        if value < 0:
            raise OSError(-value, os.strerror(-value))
        return value

    def greet(self) -> None:
        """Wait for a new process."""
        self.finish()
        self.inbox = self.allocate(2 * SCRATCH)
        self._placed = 0

    def restart(self) -> None:
        """End the process, and with it all its sockets and memory, if it has been used."""
        if self._placed:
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
        address = self.reserve(len(data))
        self.ask(Op.POKE, address, data=data)
        return address

    def peek(self, address: int, size: int) -> bytes:
        return self.ask(Op.PEEK, address, size).data

    def open(self, path: str, flags: int = os.O_RDONLY) -> int:
        return self.call(Sys.OPEN, self.place(f"{path}\0".encode()), flags, 0o644)

    def write(self, path: str, data: bytes) -> None:
        descriptor = self.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        self.call(Sys.WRITE, descriptor, self.place(data), len(data))
        self.call(Sys.CLOSE, descriptor)

    def read(self, path: str) -> str:
        """Read a file, without the cost of starting a command."""
        descriptor = self.open(path)
        size = 0
        while more := self.call(Sys.READ, descriptor, self.inbox + size, 1 << 16):
            size += more
        self.call(Sys.CLOSE, descriptor)
        return self.peek(self.inbox, size).decode()

    def try_run(self, command: str, timeout: float = TIMEOUT) -> tuple[int, str]:
        reply = self.ask(Op.RUN, data=f"exec 2>&1; {command}".encode(), timeout=timeout)
        return reply.value, reply.data.decode(errors="replace")
