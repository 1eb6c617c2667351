# SPDX-License-Identifier: GPL-2.0
"""The hosts that tests run on: booted and set up when a case needs them, and checked after it."""
from contextlib import ExitStack

from . import cluster
from .host import Host, check_memory, dismantle
from .setups import Setup


class Rig:
    """At most one cluster at a time, which stays up for as long as the next case can use it."""

    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self._setup: Setup | None = None
        self._vms = ExitStack()

    def enter(self, setup: Setup, count: int, kmemleak: int, cpus: int) -> list[Host]:
        """Return the hosts a, b and c of a set-up, with count VMs booted."""
        if not self.hosts:
            self.hosts = self._vms.enter_context(
                cluster.boot(setup.kernels[:count], cpus=cpus, cards=2, kmemleak=kmemleak))
            for host in self.hosts[2:]:
                host.add_device("rxe")
                host.load("stock")
        if not self._setup:
            for host in self.hosts[:2]:
                host.add_device(setup.fabric)
                if setup.parameters is not None:
                    host.load("ours", setup.parameters)
            self._setup = setup
        return [self.hosts[index] for index in setup.order if index < len(self.hosts)]

    def check(self) -> None:
        """End what a case has left running, and fail if it has done any harm."""
        with ExitStack() as stack:
            for host in self.hosts:
                # The last to fail is what pytest shows, and a warning explains the others.
                stack.callback(host.check_log)
                stack.callback(host.check_lockdep)
                stack.callback(host.check_idle)
            for host in self.hosts:
                stack.callback(host.tidy)

    def leave_setup(self) -> None:
        """Take our module and the devices away, and fail if anything is left."""
        self._setup = None
        dismantle(self.hosts[:2])
        self.check()

    def power_off(self, scan: bool) -> None:
        """With scan, look for leaked memory first."""
        hosts, self.hosts, self._setup = self.hosts, [], None
        with self._vms:
            if scan:
                check_memory(hosts)
