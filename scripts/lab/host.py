# SPDX-License-Identifier: GPL-2.0
"""One booted host, as an administrator sees it."""
import re
import socket
from pathlib import Path

from .guest import TIMEOUT, Agent, Op
from .system import LabError

SPLAT = re.compile(r"WARNING:|BUG[: ]|Oops|general protection|Kernel panic|INFO: |UBSAN:|"
                   r"Call Trace:|refcount_t:|kmemleak: \d+ new|Slab cache still has")
DEBUGFS = "/sys/kernel/debug/rds_rdma"
DEVICE = "lab0"


def fields(line: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in line.split() if "=" in word)


class Host:
    def __init__(self, index: int, kernel: str, channels: list[socket.socket], log: Path) -> None:
        self.name = "abc"[index]
        self.kernel = kernel
        self.address = f"192.0.2.{index + 1}"
        self.address6 = f"2001:db8::{index + 1}"
        self.link_local = f"fe80::{index + 1}"
        self.module = ""
        self.fabric = ""
        self.parameters = ""
        self.shell, *self.agents = (Agent(f"host {self.name}", channel) for channel in channels)
        self._log = log
        self._log_checked = 0

    def run(self, command: str, timeout: float = TIMEOUT) -> str:
        status, printed = self.shell.try_run(command, timeout)
        if status:
            raise LabError(f"host {self.name}: `{command}` gave {status}:\n{printed}")
        return printed

    def spawn(self, command: str, log: str = "/dev/null") -> int:
        """Start a command in the background, and return its process id."""
        return int(self.run(f"{command} >{log} 2>&1 & echo $!"))

    def finish_boot(self, mtu: int = 9000) -> None:
        for agent in (self.shell, *self.agents):
            agent.finish()
        self.module = self.fabric = ""
        # The qdisc for cut(): adding one under traffic would break soft-RoCE.
        self.run(f"""set -e
            /sbin/modprobe -qa crc32_generic crc32c_generic || true
            /sbin/modprobe -a rdma_cm rdma_ucm rds
            /sbin/ip link set lo up
            /sbin/ip link set eth0 mtu {mtu} addrgenmode none up
            /sbin/ip addr add {self.address}/24 dev eth0
            /sbin/ip addr add {self.address6}/64 dev eth0 nodad
            /sbin/ip addr add {self.link_local}/64 dev eth0 nodad
            /sbin/tc qdisc add dev eth0 ingress
            echo 16777216 | tee /proc/sys/net/core/wmem_max >/proc/sys/net/core/rmem_max""")
        if self.kernel == "debug":
            self.run("echo -n none >/sys/module/kunit/parameters/filter_glob")

    def reboot(self) -> None:
        """Reset the machine with no goodbye to its peers, and set it up as before."""
        module, fabric, parameters = self.module, self.fabric, self.parameters
        self.shell.start(Op.RUN, data=b"echo b >/proc/sysrq-trigger")
        self.finish_boot()
        self.add_device(fabric)
        self.load(module, parameters)

    def add_device(self, fabric: str) -> None:
        """fabric is rxe (soft-RoCE) or siw (soft-iWARP)."""
        self.run(f"rdma link add {DEVICE} type {fabric} netdev eth0")
        self.fabric = fabric

    def remove_device(self) -> None:
        self.run(f"rdma link del {DEVICE}")
        self.fabric = ""

    def load(self, module: str, parameters: str = "") -> None:
        """module is ours, stock or tcp."""
        command = {"ours": "insmod /lab/rds_rdma.ko", "stock": "/sbin/modprobe rds_rdma",
                   "tcp": "/sbin/modprobe rds_tcp"}[module]
        self.run(f"{command} {parameters}")
        self.module, self.parameters = module, parameters

    def unload(self) -> None:
        self.run("rmmod rds_tcp" if self.module == "tcp" else "rmmod rds_rdma")
        self.module = ""

    def cut(self, loss_percent: int = 100) -> None:
        """Drop packets on their way into this host."""
        action = "drop" if loss_percent == 100 else f"ok random netrand drop {100 // loss_percent}"
        self.run(f"/sbin/tc filter add dev eth0 ingress matchall action {action}")

    def mend(self) -> None:
        self.run("/sbin/tc filter del dev eth0 ingress")

    def table(self, name: str) -> list[dict[str, str]]:
        """Read one of our files in debugfs."""
        return [fields(line) for line in self.run(f"cat {DEBUGFS}/{name}").splitlines()]

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def check_log(self) -> None:
        """Fail if the kernel has warned since the last look."""
        log = self.log()
        news, self._log_checked = log[self._log_checked:], len(log)
        found = SPLAT.search(news)
        if found:
            lines = news[news.rfind("\n", 0, found.start()) + 1:].splitlines()
            raise LabError(f"host {self.name}'s kernel warned (see {self._log}):\n"
                           + "\n".join(lines[:60]))
