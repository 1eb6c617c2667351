# SPDX-License-Identifier: GPL-2.0
"""Starting and ending the VMs. They reach each other, and no network of this machine."""
import itertools
import os
import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from . import image, kernels
from .guest import Hung
from .host import Host
from .system import LabError, output, say

AGENTS = 3
LOGS = image.BUILD / "logs"
# An emulated CPU does not speculate, and page-table isolation would flush its TLB at every call.
# With norandmaps, QEMU translates a program once and not at each start.
# Host.finish_boot() starts the other CPUs.
COMMAND_LINE = f"loglevel=5 panic=0 mitigations=off norandmaps maxcpus=1 agents={AGENTS}"
# The slab allocator's per-CPU sheaves keep pointers to objects that they have handed out, which
# would hide recent leaks from kmemleak. A cache with red zones has no sheaves.
KMEMLEAK = {True: "slab_debug=Z", False: "kmemleak=off"}
# The stand-in's DMA goes through 128 MiB of bounce buffers. No other device uses the DMA API.
BOUNCE = "swiotlb=65536,force"
# The newest soft-RoCE can deadlock on packets from a page pool: see docs/limits.md. With these
# options virtio-net uses none, as it never does on Linux 6.
NO_PAGE_POOL = ",mrg_rxbuf=off,host_mtu=9000"
# Under the meter each instruction takes a nanosecond, and no time passes in between.
METERED = ("-icount", "shift=0,sleep=off")
METERED_KHZ = 1000000

_started = itertools.count(1)


@cache
def _arch_command_line(arch: str, metered: bool) -> str:
    if arch == "arm64":
        return "console=ttyAMA0"
    # acpi=noirq skips the routing of PCI interrupts, which takes the debug kernel 20 s.
    # A guest that is held up while it calibrates its clock can get it wrong many times over.
    khz = METERED_KHZ if metered else int(output([image.BUILD / "programs/tsc-khz"]))
    return f"console=ttyS0 acpi=noirq no_timer_check tsc=reliable tsc_early_khz={khz}"


def _emulator(arch: str, plugin: str) -> list[str]:
    if arch == "arm64":
        return ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a57"]
    # A /dev/kvm that opens may still be unable to run a guest.
    if (not plugin and os.access("/dev/kvm", os.R_OK | os.W_OK)
            and re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())):
        return ["qemu-system-x86_64", "-accel", "kvm", "-cpu", "host"]
    # With cmpxchg16b, a guest has double-faulted in the slab allocator on corrupt EFLAGS.
    # Without rdrand it lacks entropy, and each new slab costs it a cryptographic hash.
    return ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem,-cx16,+rdrand",
            *((*METERED, "-plugin", plugin) if plugin else ())]


def _network(index: int, cables: list[socket.socket], cards: int, options: str) -> list[str]:
    """One card takes one cable directly, and more are joined by a hub in the host.

    The card of a lone host leads nowhere.
    """
    ends = [f"stream,id=cable{n},server=off,addr.type=fd,addr.str={cable.fileno()}"
            for n, cable in enumerate(cables)]
    ports = ["cable0"]
    if not cables:
        ends = ["user,id=cable0,restrict=on,ipv6=off"]
    elif (len(cables), cards) != (1, 1):
        ports = [f"card{n}" for n in range(cards)]
        ends += [f"hubport,id=hub{n},hubid=0,netdev=cable{n}" for n in range(len(cables))]
        ends += [f"hubport,id={port},hubid=0" for port in ports]
    devices = [f"virtio-net-pci,netdev={port},mac=52:54:00:00:0{n}:0{index + 1},romfile={options}"
               for n, port in enumerate(ports)]
    return [word for option, values in (("-netdev", ends), ("-device", devices))
            for value in values for word in (option, value)]


def _serial_ports(channels: Sequence[socket.socket]) -> list[str]:
    words = ["-device", "virtio-serial-pci"]
    for number, channel in enumerate(channels, 1):
        words += ["-chardev", f"socket,id=agent{number},fd={channel.fileno()}",
                  "-device", f"virtserialport,chardev=agent{number},nr={number}"]
    return words


def _start(stack: ExitStack, index: int, kernel: str, cpus: int, cards: int, kmemleak: bool,
           cables: list[socket.socket], console: bool,
           plugin: str) -> tuple[Host, "subprocess.Popen[bytes]"]:
    ours, theirs = zip(*(socket.socketpair() for _ in range(AGENTS)), strict=True)
    arch = kernels.get(kernel).arch
    options = f"{KMEMLEAK[kmemleak]} {BOUNCE}" if kernel == "debug" else "nokaslr" * bool(plugin)
    log = LOGS / f"{os.getpid()}.{next(_started)}-{'abc'[index]}-{kernel}.log"
    log.write_text("")
    terminal = f"stdio,signal=off,logfile={log}" if console else f"file,path={log}"
    # setpriv: the VM dies with this process, however that ends.
    command: list[str | Path] = [
        "setpriv", "--pdeathsig", "KILL", *_emulator(arch, plugin), "-nodefaults",
        "-display", "none", "-m", "1024", "-smp", str(cpus),
        "-kernel", kernels.get(kernel).image, "-initrd", image.initramfs(kernel),
        "-append", f"{_arch_command_line(arch, bool(plugin))} {COMMAND_LINE} {options}",
        "-chardev", f"{terminal},id=console", "-serial", "chardev:console",
        *_serial_ports(theirs),
        *_network(index, cables, cards, "" if kernel in kernels.LINUX_6 else NO_PAGE_POOL)]
    process = subprocess.Popen(command, stdin=None if console else subprocess.DEVNULL,
                               pass_fds=[end.fileno() for end in (*theirs, *cables)])
    stack.callback(process.wait)
    stack.callback(process.kill)
    for end in (*theirs, *cables):
        end.close()
    channels = [stack.enter_context(end) for end in ours]
    return Host(index, kernel, channels, log, process.pid, kmemleak), process


@contextmanager
def boot(names: Sequence[str], cpus: int = 1, mtu: int = 9000, cards: int = 1,
         console: bool = False, kmemleak: int = 3, plugin: str = "") -> Iterator[list[Host]]:
    """Boot up to three hosts on the named kernels, with no RDMA device or transport yet.

    The first so many have kmemleak, if theirs is the debug kernel. It doubles their cost.
    With console, the first has this terminal, and the block's end waits for it to power off.
    With a plugin for QEMU, the clocks count instructions.
    """
    if len(names) > 3:
        raise LabError("the lab has at most three hosts")
    LOGS.mkdir(parents=True, exist_ok=True)
    for name in names:
        image.initramfs(name)
    say(f"booting {', '.join(names)}")
    pairs = [socket.socketpair() for _ in names[1:]]
    cables = [[pair[0] for pair in pairs], *([pair[1]] for pair in pairs)]
    with ExitStack() as stack:
        hosts, processes = zip(*(
            _start(stack, i, name, cpus, cards, name == "debug" and i < kmemleak, cables[i],
                   console and not i, plugin)
            for i, name in enumerate(names)), strict=True)
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(partial(Host.finish_boot, mtu=mtu), hosts))
            for host in hosts:
                if host.shell.read("/proc/stat").count("\ncpu") != cpus:
                    raise LabError(f"host {host.name} has not started its {cpus} CPUs")
            yield list(hosts)
        except Hung:
            say(f"the consoles are in {LOGS}")
            raise
        finally:
            for host in hosts:
                host.check_log()
        if console:
            processes[0].wait()
