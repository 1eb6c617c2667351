# SPDX-License-Identifier: GPL-2.0
"""The instruction meter: one VM whose clock counts instructions, and meter_plugin.c's counts."""
import mmap
import re
import struct
import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum

from . import cluster, image
from .host import Host


class Owner(IntEnum):
    PROGRAM = 0  # with its entry into system calls
    SOCKET_LAYER = 1
    TRANSPORT = 2
    DEVICE = 3


HOST = (Owner.PROGRAM, Owner.SOCKET_LAYER, Owner.TRANSPORT)
MODULES = {"rds": Owner.SOCKET_LAYER, "rds_rdma": Owner.TRANSPORT, "rdma_rxe": Owner.DEVICE,
           "rdma_standin": Owner.DEVICE}
# Only soft-RoCE calls this, and it is long enough for an interrupt to return into it.
CHECKSUM = "crc32_body"
# rds-bench calls these at the start and the end of the interval that it measures.
MARKS = ("perf_event_task_enable", "perf_event_task_disable")

RANGES, BLOCKS = 8, 1 << 20
HEAD = struct.Struct(f"{2 + 3 * RANGES}Q")
BLOCK = struct.Struct(f"{2 + len(Owner)}Q")
FIRST_BLOCK = HEAD.size + 8


@dataclass
class Reading:
    """Instructions and calls, for each owner and function"""
    instructions: dict[Owner, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    calls: dict[Owner, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


class Meter:
    def __init__(self, host: Host, shared: mmap.mmap) -> None:
        self.host = host
        self._shared = shared
        self._addresses: list[int] = []
        self._names: list[str] = []

    def learn_symbols(self) -> None:
        """Find the owners' code, once all modules are loaded."""
        found = re.findall(r"^(\w+) [tT] (\S+)(?:\t\[(\w+)])?$",
                           self.host.shell.read("/proc/kallsyms"), re.MULTILINE)
        symbols = sorted((int(address, 16), name, module) for address, name, module in found)
        self._addresses = [symbol[0] for symbol in symbols]
        self._names = [symbol[1] for symbol in symbols]
        words = [self._addresses[self._names.index(mark)] for mark in MARKS]
        for module, owner in MODULES.items():
            if text := [symbol[0] for symbol in symbols if symbol[2] == module]:
                # A module's text has whole pages to itself.
                words += [text[0], (text[-1] | mmap.PAGESIZE - 1) + 1 - text[0], owner]
        if CHECKSUM in self._names:
            start, end = self._addresses[self._names.index(CHECKSUM):][:2]
            words += [start, end - start, Owner.DEVICE]
        self._shared[:HEAD.size] = struct.pack(f"{len(words)}Q", *words).ljust(HEAD.size, b"\0")

    def take_reading(self) -> Reading:
        """Return what has been counted since the last reading."""
        count, = struct.unpack_from("Q", self._shared, HEAD.size)
        reading = Reading()
        for offset in range(FIRST_BLOCK, FIRST_BLOCK + count * BLOCK.size, BLOCK.size):
            address, size, *runs = BLOCK.unpack_from(self._shared, offset)
            if not any(runs):
                continue
            BLOCK.pack_into(self._shared, offset, address, size, *[0] * len(Owner))
            index = bisect_right(self._addresses, address) - 1
            name = self._names[index] if address >> 63 else "user space"
            for owner in Owner:
                reading.instructions[owner][name] += runs[owner] * size
                reading.calls[owner][name] += runs[owner] * (address == self._addresses[index])
        return reading


@contextmanager
def boot(kernel: str) -> Iterator[Meter]:
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(FIRST_BLOCK + BLOCKS * BLOCK.size)
        plugin = f"{image.BUILD}/programs/meter.so,counts={file.name}"
        with mmap.mmap(file.fileno(), 0) as shared, cluster.boot([kernel], plugin=plugin) as hosts:
            yield Meter(hosts[0], shared)
