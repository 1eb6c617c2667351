# SPDX-License-Identifier: GPL-2.0
"""The host's end of agent.c: one process in a guest."""
import os
import socket
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from .system import LabError

TIMEOUT = 120.0
SYS_EXIT = 60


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
        self._channel = channel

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
        """Wait for the reply to start(), or for the greeting of a new process."""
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

    def restart(self) -> None:
        """End the process, and with it all its sockets and memory."""
        self.ask(Op.CALL, SYS_EXIT, 0)

    def try_run(self, command: str, timeout: float = TIMEOUT) -> tuple[int, str]:
        reply = self.ask(Op.RUN, data=f"exec 2>&1; {command}".encode(), timeout=timeout)
        return reply.value, reply.data.decode(errors="replace")
