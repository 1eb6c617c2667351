# SPDX-License-Identifier: GPL-2.0
"""What the benchmarks run: arguments of rds-bench, and the machines that they run on."""
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    title: str
    arguments: str
    target: float = 1.0  # of ours / stock
    stock_peer: bool = False  # the server runs stock either way
    beside: str = ""  # runs meanwhile; the figures are then latencies

    @property
    def figures(self) -> tuple[str, ...]:
        return ("p50_us", "p99_us") if self.beside else ("ops_per_s",)

    @property
    def needs_rdma(self) -> bool:
        return self.arguments.split()[0] in ("write", "read")

    @property
    def takes_turns(self) -> bool:
        """A peer is new only once, and a percentile needs all of its samples in one run."""
        return not self.beside and not self.arguments.startswith("first")

    @property
    def works_on_stock(self) -> bool:
        return "getmr" not in self.arguments.replace("-", "")


@dataclass(frozen=True)
class Machines:
    title: str
    kernel: str = "6.12"
    cpus: int = 1
    mtu: int = 9000


def choose(among: list[Workload], words: list[str]) -> list[Workload]:
    return [each for each in among if not words or any(word in each.title for word in words)]


COSTS = [
    Workload("Request and reply, 64 B, 1 in flight", "rpc --size 64", 1.05),
    Workload("Request 8 KiB, reply 256 B, 1 in flight", "rpc --size 8K --reply 256", 1.05),
    Workload("Register and WRITE, 8 KiB, 1 in flight", "write", 1.2),
    Workload("Register, WRITE, invalidate, 8 KiB, 1 in flight", "write --free invalidate", 1.1),
    Workload("Request and reply, 64 B, 4 in flight", "rpc --size 64 --depth 4", 1.15),
    Workload("Request and reply, 200 B, 32 in flight", "rpc --size 200 --depth 32", 1.15),
    Workload("Stream, 80 B", "stream --size 80", 1.1),
    Workload("Stream, 900 B", "stream --size 900", 1.1),
    Workload("Stream, 8 KiB", "stream --size 8K", 1.1),
    Workload("Stream, 50,000 B", "stream --size 50000", 1.15),
    Workload("Register and WRITE, 8 KiB, 24 in flight", "write --depth 24", 1.5),
    Workload("Register and READ, 8 KiB, 24 in flight", "read --depth 24", 1.5),
    Workload("Register, WRITE, free, 8 KiB, 24 in flight", "write --depth 24 --free lazy", 1.5),
]

STREAM_64 = Workload("Stream, 64 B", "stream --size 64", 4.5)
STREAM_8K = Workload("Stream, 8 KiB", "stream --size 8K", 1.8)
STREAM_1M = Workload("Stream, 1 MiB", "stream --size 1M", 1.8)
RPC_32 = Workload("Request and reply, 256 B, 32 in flight", "rpc --size 256 --depth 32", 3)
RPC_1 = Workload("Request and reply, 64 B, 1 in flight", "rpc --size 64")
WRITE_32 = Workload("Register and WRITE, 8 KiB, 32 in flight", "write --depth 32", 4.5)
READ_32 = Workload("Register and READ, 8 KiB, 32 in flight", "read --depth 32", 4.5)

DEMO = [STREAM_64, STREAM_8K, WRITE_32, READ_32]

TABLE = [
    STREAM_64,
    Workload("Stream, 1 KiB", "stream --size 1K", 3),
    RPC_32,
    STREAM_8K,
    Workload("Stream, 64 KiB", "stream --size 64K", 1.8),
    STREAM_1M,
    WRITE_32,
    READ_32,
    Workload("Register, WRITE, free, 8 KiB, 32 in flight", "write --depth 32 --free lazy", 4.5),
    Workload("Register and WRITE, 8 KiB, 32 in flight, stock peer", "write --depth 32", 3, True),
    Workload("Request and reply, 256 B, 2 in flight", "rpc --size 256 --depth 2", 1.3),
    Workload("Request and reply, 256 B, 4 in flight", "rpc --size 256 --depth 4", 1.6),
    Workload("Register, WRITE, invalidate, 8 KiB, 1 in flight", "write --free invalidate"),
    Workload("Register and WRITE, 8 KiB, 1 in flight", "write"),
    RPC_1,
    Workload("Request 8 KiB, reply 256 B, 1 in flight", "rpc --size 8K --reply 256"),
    Workload("Register and WRITE, 1 MiB, 2 in flight", "write --size 1M --depth 2"),
    Workload("Register and READ, 1 MiB, 2 in flight", "read --size 1M --depth 2"),
]

IWARP = [STREAM_64, RPC_32, RPC_1, STREAM_8K, STREAM_1M, WRITE_32, READ_32]


def _plain(*arguments: str, stock_peer: bool = False) -> list[Workload]:
    return [Workload(f"`{each}`{', stock peer' * stock_peer}", each, stock_peer=stock_peer)
            for each in arguments]


_SAMPLE = [each.arguments for each in IWARP]

_SWEEP = [
    *_plain(*(f"stream --size {size}" for size in (1, 333, 2049, 4097, 20000, 65537, 300001)),
            *(f"rpc --size 256 --depth {depth}" for depth in (3, 16, 256)),
            *(f"write --depth {depth}" for depth in (2, 8, 256)),
            "rpc --size 100K", "write --size 1 --depth 8", "read --size 70001 --depth 4",
            "read", "stream --size 64 --sockets 64 --window 16", "rpc --sockets 8",
            "write --sockets 64", "stream --size 64 --both-ways",
            "stream --size 64K --both-ways", "stream --size 64 --buffer 0",
            "stream --size 32K --buffer 0", "write --size 256K --iovecs 100 --depth 2",
            "read --size 256K --iovecs 100 --depth 2", "getmr", "getmr --free invalidate",
            "getmr --size 1M", "write --get-mr --depth 32", "open", "first --tos 100"),
    Workload("`rpc --size 64` beside a 64 KiB stream", "rpc --size 64", beside="stream --size 64K"),
    *_plain(*_SAMPLE, stock_peer=True),
]

WIDE = {
    Machines("Linux 6.12"): _SWEEP,
    Machines("The newest Linux", kernel="newest"): _SWEEP,
    Machines("MTU 1500", mtu=1500): _plain(*_SAMPLE),
    Machines("2 CPUs in each VM", cpus=2): [
        replace(each, target=2) if each.arguments == RPC_32.arguments else each
        for each in _plain(*_SAMPLE)],
    Machines("Linux 6.1", kernel="6.1"): _plain(*_SAMPLE),
}
