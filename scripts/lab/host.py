# SPDX-License-Identifier: GPL-2.0
"""One booted host, as an administrator sees it."""
import os
import re
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from . import kernels, standin
from .guest import TIMEOUT, Agent, Op, Sys
from .system import LabError

SPLAT = re.compile(r"WARNING:|BUG[: ]|Oops|general protection|Kernel panic|INFO: |UBSAN:|"
                   r"Call Trace:|refcount_t:|Slab cache still has|DMA-API: .*disabl")
# The allocators announce a failure that a test has injected.
INJECTED_SPLATS = re.compile(r"vmalloc error: (?:(?!</TASK>).)*rxe_queue_init.*?</TASK>", re.DOTALL)
# The iWARP CM forgets the requests that wait when their listener closes.
OTHERS_LEAKS = re.compile(r"siw_cm_work_handler")
DEBUGFS = "/sys/kernel/debug/rds_rdma"
SOL_RDS = 276
RDS_INFO_COUNTERS = 10000


def until(what: str, condition: Callable[[], object], seconds: float = TIMEOUT / 2) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s in vain until {what}")
        time.sleep(0.02)


def fields(line: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in line.split() if "=" in word)


class Host:
    def __init__(self, index: int, kernel: str, channels: list[socket.socket], log: Path,
                 emulator: int, kmemleak: bool) -> None:
        self.name = "abc"[index]
        self.kernel = kernel
        self.kmemleak = kmemleak
        self.address = f"192.0.2.{index + 1}"
        self.address6 = f"2001:db8::{index + 1}"
        self.link_local = f"fe80::{index + 1}"
        self.module = ""
        self.fabric = ""
        self.parameters = ""
        self.shell, *self.agents = (Agent(f"host {self.name}", channel) for channel in channels)
        self.undo = ExitStack()  # what tidy() takes back
        self._log = log
        self._log_checked = 0
        self._emulator = emulator  # QEMU's process id
        self._lockdep_switch: tuple[int, int] | None = None

    def run(self, command: str, timeout: float = TIMEOUT) -> str:
        status, printed = self.shell.try_run(command, timeout)
        if status:
            raise LabError(f"host {self.name}: `{command}` gave {status}:\n{printed}")
        return printed

    def spawn(self, command: str, log: str = "/dev/null") -> int:
        """Start a command in the background until tidy(), and return its process id."""
        pid = int(self.run(f"{command} >{log} 2>&1 & echo $!"))
        self.undo.callback(self.kill, pid)
        return pid

    def is_running(self, pid: int) -> bool:
        return self.shell.ask(Op.CALL, Sys.KILL, pid, 0).value == 0

    def kill(self, pid: int) -> None:
        self.shell.ask(Op.CALL, Sys.KILL, pid, signal.SIGKILL)
        self.wait_for(pid)

    def wait_for(self, pid: int) -> None:
        until(f"process {pid} ends", lambda: not self.is_running(pid), TIMEOUT)

    def set(self, path: str, value: object) -> None:
        """Write to a file of the kernel's until tidy()."""
        self.undo.callback(self.restore, path, self.shell.read(path).strip())
        self.shell.write(path, value)

    def restore(self, path: str, value: object) -> None:
        """Write to a file of the kernel's, unless it has gone with its module."""
        with suppress(FileNotFoundError):
            self.shell.write(path, value)

    def tidy(self) -> None:
        self.undo.close()
        for agent in self.agents:
            agent.restart()

    def finish_boot(self, mtu: int = 9000) -> None:
        for agent in (self.shell, *self.agents):
            agent.greet()
        self.module = self.fabric = ""
        self._lockdep_switch = None
        # The qdisc for cut(): adding one under traffic would break soft-RoCE.
        self.run(f"""set -e
            /sbin/modprobe -qa crc32_generic crc32c_generic || true
            /sbin/modprobe -a rdma_cm rdma_ucm rds
            /sbin/ip link set lo up
            ipv6() {{ test ! -d /proc/sys/net/ipv6 || /sbin/ip "$@"; }}
            ipv6 link set eth0 addrgenmode none
            /sbin/ip link set eth0 mtu {mtu} up
            /sbin/ip addr add {self.address}/25 dev eth0
            ipv6 addr add {self.address6}/64 dev eth0 nodad
            ipv6 addr add {self.link_local}/64 dev eth0 nodad
            /sbin/tc qdisc add dev eth0 ingress
            echo 16777216 | tee /proc/sys/net/core/wmem_max >/proc/sys/net/core/rmem_max""")
        # QEMU 7.2 can keep the breakpoint by which one CPU patches code that another is running.
        # So tracing must leave the scheduler's static keys alone, and cut() the classifier's.
        # Booting patches much, so the other CPUs start only now.
        self.run("""set -e
            test ! -d /sys/kernel/tracing || echo 0 >/sys/kernel/tracing/options/record-cmd
            /sbin/tc qdisc add dev lo ingress
            /sbin/tc filter add dev lo ingress matchall action ok
            for cpu in $(grep -l 0 /sys/devices/system/cpu/cpu*/online); do echo 1 >$cpu; done""")
        if self.kernel == "debug":
            # No KUnit run at each load; injected failures are silent, and spare no allocation.
            # With HRTICK each switch of tasks programs a timer, which is slow to emulate.
            # The stand-in must be loaded before the transport.
            self.run("""set -e
                /sbin/modprobe rdma_standin
                echo -n none >/sys/module/kunit/parameters/filter_glob
                cd /sys/kernel/debug
                echo NO_HRTICK >sched/features
                echo 0 | tee failslab/verbose fail_page_alloc/verbose fail_page_alloc/min-order
                echo N | tee failslab/ignore-gfp-wait fail_page_alloc/ignore-gfp-wait""")

    def reboot(self, module: str = "") -> None:
        """Reset the machine with no goodbye to its peers, and load that module or the same."""
        fabric, parameters = self.fabric, "" if module else self.parameters
        module = module or self.module
        self.shell.start(Op.RUN, data=b"echo b >/proc/sysrq-trigger")
        self.finish_boot()
        self.add_device(fabric)
        self.load(module, parameters)

    def change_to(self, module: str) -> None:
        """Replace the transport. Stock cannot safely leave Linux 7: see docs/limits.md."""
        if self.module == "stock" and self.kernel not in kernels.LINUX_6:
            self.reboot(module)
        else:
            self.unload()
            self.load(module)

    @property
    def provider(self) -> str:
        """The software device that does the work: rxe (soft-RoCE) or siw (soft-iWARP)."""
        return standin.provider(self.fabric)

    @property
    def device(self) -> str:
        """Verbs programs tell the provider of a stand-in by this name."""
        return f"{self.provider}0"

    def add_device(self, fabric: str) -> None:
        """fabric is a provider, or one of the stand-in's personalities.

        A packaged kernel takes only a personality on rxe, and only as its first device.
        """
        self.fabric, personality = fabric, standin.personality(fabric)
        if fabric == "siw" and self.kernel == "6.12":  # Debian's kernels lack it.
            siw = kernels.built_apart(kernels.get(self.kernel), "siw")
            self.shell.write("/tmp/siw.ko", siw.read_bytes())
            self.run("test -d /sys/module/siw || "
                     "{ /sbin/modprobe libcrc32c && insmod /tmp/siw.ko; }")
        if personality and self.kernel != "debug":
            for module in standin.modules(kernels.get(self.kernel), "rxe"):
                self.shell.write(f"/tmp/{module.name}", module.read_bytes())
            self.run("/sbin/modprobe -a ip6_udp_tunnel udp_tunnel && "
                     "insmod /tmp/rdma_standin.ko && insmod /tmp/rdma_rxe.ko")
        if personality or self.kernel == "debug":
            self.shell.write(f"{standin.PARAMETERS}/personality", personality or "none")
            self.shell.write(f"{standin.PARAMETERS}/bounce", int(self.bounces))
            # An adapter gives up a connect within seconds, and Linux's TCP after two minutes.
            self.shell.write("/proc/sys/net/ipv4/tcp_syn_retries", 2 if personality else 6)
        self.run(f"rdma link add {self.device} type {self.provider} netdev eth0")

    @property
    def bounces(self) -> bool:
        """Does the device's DMA go through bounce buffers?"""
        return self.fabric in standin.PROVIDERS

    def remove_device(self) -> None:
        """Until tidy() at the latest."""
        self.run(f"rdma link del {self.device}")
        self.undo.callback(self._restore_device, self.fabric)
        self.fabric = ""

    def _restore_device(self, fabric: str) -> None:
        if not self.fabric:
            self.add_device(fabric)

    def load(self, module: str, parameters: str = "") -> None:
        """module is ours, stock or tcp."""
        command = {"ours": "insmod /lab/rds_rdma.ko", "stock": "/sbin/modprobe rds_rdma",
                   "tcp": "/sbin/modprobe rds_tcp"}[module]
        self.run(f"{command} {parameters}")
        self.module, self.parameters = module, parameters

    @property
    def _module_name(self) -> str:
        return "rds_tcp" if self.module == "tcp" else "rds_rdma"

    def unload(self) -> None:
        self.run(f"rmmod {self._module_name}")
        self.module = ""

    def cut(self, loss_percent: int = 100) -> None:
        """Drop packets on their way into this host."""
        action = "drop" if loss_percent == 100 else f"ok random netrand drop {100 // loss_percent}"
        self._filter(f"matchall action {action}")

    def drop(self, match: str) -> None:
        """Drop only the IPv4 packets that fit a selector of tc-u32(8)."""
        self._filter(f"protocol ip u32 match {match} action drop")

    def block_sends(self) -> None:
        """Have the network card's queue refuse every packet, until tidy()."""
        self.run("/sbin/tc qdisc add dev eth0 root pfifo limit 0")
        self.undo.callback(self.run, "/sbin/tc qdisc del dev eth0 root")

    def _filter(self, rule: str) -> None:
        self.run(f"/sbin/tc filter add dev eth0 ingress {rule}")
        self.undo.callback(self.mend)

    def packets_dropped(self) -> int:
        """How many the present cut() or drop() has taken."""
        statistics = self.run("/sbin/tc -s filter show dev eth0 ingress")
        return sum(map(int, re.findall(r"\(dropped (\d+)", statistics)))

    def mend(self) -> None:
        self.run("/sbin/tc filter del dev eth0 ingress")

    def reset_all(self) -> None:
        for row in self.table("connections"):
            self.shell.write(f"{DEBUGFS}/reset", row["id"])

    def table(self, name: str) -> list[dict[str, str]]:
        """Read one of our files in debugfs."""
        return [fields(line) for line in self.shell.read(f"{DEBUGFS}/{name}").splitlines()]

    def summary(self) -> str:
        """For the report of a failure, which may have come from a reset or from the network."""
        return self.shell.try_run(f"cd {DEBUGFS}; head -n 2 connections; tail -n 2 connections; "
                                  "/sbin/ip neigh; /sbin/ip -6 route")[1]

    def info(self, option: int) -> bytes:
        """Ask the socket layer what rds-info would."""
        shell = self.shell
        descriptor = shell.call(Sys.SOCKET, socket.AF_RDS, socket.SOCK_SEQPACKET, 0)
        size = shell.place(struct.pack("i", 1 << 19))
        shell.queue(Op.CALL, Sys.GETSOCKOPT, descriptor, SOL_RDS, option, shell.inbox, size)
        _, length = shell.call_and_peek(size, 4, Sys.CLOSE, descriptor)
        return shell.peek(shell.inbox, struct.unpack("i", length)[0])

    def counters(self) -> dict[str, int]:
        return {name.rstrip(b"\0").decode(): value
                for name, value in struct.iter_unpack("32sQ", self.info(RDS_INFO_COUNTERS))}

    def pinned_pages(self) -> int:
        self.shell.queue(Op.READ_FILE, data=b"/proc/sys/vm/stat_refresh")
        counts = re.findall(r"nr_foll_pin_\w+ (\d+)", self.shell.read("/proc/vmstat"))
        return int(counts[0]) - int(counts[1])

    def check_idle(self) -> None:
        """With no program running, nothing may be pinned or hold our module."""
        if self.module == "ours":
            until(f"host {self.name} unpins all", lambda: not self.pinned_pages(), 30)
            self.wait_until_unused()

    def wait_until_unused(self) -> None:
        count = f"/sys/module/{self._module_name}/refcnt"
        until(f"host {self.name}'s transport is unused", lambda: not int(self.shell.read(count)))

    def check_no_leaks(self) -> None:
        """With no transport loaded, the device must have only its management QP."""
        resources = self.run("rdma resource show")
        if not re.fullmatch(r"(.*pd [01] cq [01] qp [01] cm_id 0 mr 0.*\n)+", resources):
            raise LabError(f"host {self.name} has leaked RDMA resources: {resources}")

    def dismantle(self, fabric: str) -> None:
        """Unload our module from a host that has lost its device, checking that all adds up."""
        if self.module:
            self._check_counts_balance()
        self.add_device(fabric)
        if self.module:
            self.unload()
        self.check_no_leaks()
        self.remove_device()
        self.undo.pop_all()

    def _check_counts_balance(self) -> None:
        count = self.counters()
        for made, gone in (("dma_maps", "dma_unmaps"), ("rdma_mr_8k_alloc", "rdma_mr_8k_free"),
                           ("rdma_mr_1m_alloc", "rdma_mr_1m_free")):
            if count[f"ib_{made}"] != count[f"ib_{gone}"]:
                raise LabError(f"host {self.name}: {made} and {gone} differ: {count}")

    def seconds_stalled(self) -> float:
        """The time so far for which this VM could have run, but the machine did something else."""
        threads = Path(f"/proc/{self._emulator}/task").glob("*/schedstat")
        waited = sum(int(thread.read_text().split()[1]) for thread in threads) / 1e9
        stolen = int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")
        return waited + stolen

    def _find_lockdep_switch(self) -> tuple[int, int]:
        """Return a descriptor of the kernel's memory, and the offset of debug_locks in it.

        /proc/lockdep_stats shows the same, but walks the whole graph of locks first.
        """
        address = kernels.get(self.kernel).extent_of("debug_locks")[0]
        memory = self.shell.open("/proc/kcore")
        elf = self.shell.pread(memory, 4096, 0)
        first, count = struct.unpack_from("32xQ16xH", elf)
        for offset, start, size in struct.iter_unpack("8xQQ16xQ8x", elf[first:][:56 * count]):
            if start <= address < start + size:
                return memory, offset + address - start
        raise LabError(f"host {self.name}'s /proc/kcore lacks debug_locks")

    def check_lockdep(self) -> None:
        """Lockdep turns itself off at its first report, and when it runs out of room."""
        if self.kernel == "debug":
            self._lockdep_switch = self._lockdep_switch or self._find_lockdep_switch()
            memory, offset = self._lockdep_switch
            if not any(self.shell.pread(memory, 4, offset)):
                raise LabError(f"lockdep is off on host {self.name} (see {self._log})")

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def forget_log(self) -> None:
        self._log_checked = len(self.log())

    def check_log(self) -> None:
        """Fail if the kernel has warned since the last look."""
        log = self.log()
        news, self._log_checked = INJECTED_SPLATS.sub("", log[self._log_checked:]), len(log)
        found = SPLAT.search(news)
        if found:
            lines = news[news.rfind("\n", 0, found.start()) + 1:].splitlines()
            raise LabError(f"host {self.name}'s kernel warned (see {self._log}):\n"
                           + "\n".join(lines[:60]))


def dismantle(hosts: list[Host]) -> None:
    """Take our module and the devices away: those first, so that nothing connects again."""
    fabrics = [host.fabric for host in hosts]
    for host in hosts:
        host.remove_device()
    for host, fabric in zip(hosts, fabrics, strict=True):
        host.dismantle(fabric)


def check_memory(hosts: list[Host]) -> None:
    """Have kmemleak look at the hosts that have it, all at once since it is slow."""
    hosts = [host for host in hosts if host.kmemleak]
    for host in hosts:
        # It reports an object at the second scan, if that is 5 s old by then.
        host.shell.start(Op.RUN, data=b"cd /sys/kernel/debug; echo scan >kmemleak; sleep 3; "
                                      b"echo scan >kmemleak; cat kmemleak")
    for host, reply in [(host, host.shell.finish()) for host in hosts]:
        leaks = [leak for leak in reply.data.decode().split("unreferenced object")
                 if leak and ("[rds_rdma]" in leak or not OTHERS_LEAKS.search(leak))]
        if reply.value or leaks:
            raise LabError(f"host {host.name} has leaked memory:\n{''.join(leaks[:5])}")
