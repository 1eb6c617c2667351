# SPDX-License-Identifier: GPL-2.0
"""A seeded mix of traffic and faults on three debug hosts; then loads and unloads under fire."""
import time
from collections import Counter
from random import Random

from . import cluster
from .host import Host, check_memory, dismantle, until
from .load import Load
from .system import LabError, say

MOST_LOADS = 4
SECONDS_PER_RELOAD = 18


class Soak:
    """Only the seed decides what is done, never the time or an outcome."""

    def __init__(self, hosts: list[Host], seed: int) -> None:
        self.hosts = hosts
        self.random = Random(seed)
        self.loads: list[Load] = []
        self.lost_keys: set[Load] = set()  # those that a device has taken keys from
        self.tally: Counter[str] = Counter()

    def _workload(self) -> str:
        pick = self.random.choice
        size = pick((1, 100, 2049, 8192, 70001, 300000))
        transfer = (f"--size {size} --depth {pick((1, 4, 16))} --survive "
                    f"--free {pick(('once', 'lazy', 'invalidate'))}")
        return pick((f"stream --size {size} --window 8",
                     f"stream --size {size} --window 4 --both-ways",
                     f"rpc --size {size} --depth 4", f"write {transfer}",
                     f"read {transfer}")) + f" --tos {pick((0, 0, 1))}"

    def start(self) -> None:
        if len(self.loads) == MOST_LOADS:
            self.finish()
        a, b = self.random.choices(self.hosts, k=2)
        before = b.counters()["recv_queued"]
        self.loads.append(Load(a, b, self._workload()))
        until("the load starts", lambda: b.counters()["recv_queued"] > before + 1)
        time.sleep(0.5)

    def finish(self) -> None:
        if self.loads:
            load = self.loads.pop(0)
            result = load.finish()
            if result["dropped"] and load not in self.lost_keys:
                raise LabError(f"an operation with a valid key has failed: {result}")
            self.tally["operations verified"] += int(result["total_ops"])
            self.tally["operations that lost their keys"] += int(result["dropped"])

    def kill(self) -> None:
        if self.loads:
            self.loads.pop(self.random.randrange(len(self.loads))).kill()

    def register_and_close(self) -> None:
        host = self.random.choice(self.hosts)
        for workload in ("getmr --free invalidate", "getmr", "open"):
            host.run(f"rds-bench {workload} --local {host.address} --count 10")

    def cut(self) -> None:
        hosts = self.random.sample(self.hosts, self.random.choice((1, 2)))
        loss = self.random.choice((100, 100, 10))
        for host in hosts:
            host.cut(loss)
        time.sleep(self.random.choice((0.1, 1, 5)))
        for host in hosts:
            host.mend()

    def reset(self) -> None:
        self.random.choice(self.hosts).reset_all()

    def replace_device(self) -> None:
        host = self.random.choice(self.hosts)
        self.lost_keys.update(load for load in self.loads if load.hosts[0] is host)
        host.remove_device()
        host.add_device("rxe")

    def mix(self, seconds: int) -> None:
        actions = (*[self.start] * 4, self.finish, self.kill, self.register_and_close, self.cut,
                   self.reset, self.reset, self.replace_device)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            action = self.random.choice(actions)
            action()
            self.tally[action.__name__] += 1
            time.sleep(self.random.random())
            for host in self.hosts:
                host.check_log()
            if not sum(self.tally[each.__name__] for each in set(actions)) % 25:
                say(f"{end - time.monotonic():.0f} s left")
        while self.loads:
            self.finish()
        say(", ".join(f"{name} {count}" for name, count in sorted(self.tally.items())))


def reload_under_fire(victim: Host, senders: list[Host], times: int) -> None:
    """The senders ping the victim without end, so it is busy although it has no socket."""
    # An unload may take a pong with it, so they soon give up on each and send more.
    for host in senders:
        host.spawn(f"sh -c 'while :; do rds-bench first --count 3 --timeout 3 "
                   f"--local {host.address} --peer {victim.address}; done'")
    for _ in range(times):
        before = victim.counters()["recv_ping"]
        until("pings arrive", lambda: victim.counters()["recv_ping"] > before)
        victim.unload()
        victim.load("ours")
    say(f"host {victim.name} was reloaded {times} times")


def _dismantle(hosts: list[Host]) -> None:
    for host in hosts:
        host.tidy()
        host.shell.try_run("killall -9 rds-bench")
    for host in hosts:
        host.check_idle()
    dismantle(hosts)
    for host in hosts:
        host.check_lockdep()
    check_memory(hosts)


def run(seconds: int, seed: int) -> None:
    with cluster.boot(["debug"] * 3, cpus=2) as hosts:
        for host in hosts:
            host.add_device("rxe")
            host.load("ours")
        Soak(hosts, seed).mix(seconds)
        for host in hosts:
            host.tidy()
        reload_under_fire(hosts[0], hosts[1:], max(1, seconds // SECONDS_PER_RELOAD))
        _dismantle(hosts)
    say("the soak has passed, and has left nothing behind")
