# SPDX-License-Identifier: GPL-2.0
"""Boots the modules that `make install` and the package install, beside stock's file."""
from collections.abc import Callable

from . import cluster, package
from .load import Load
from .system import LabError


def _transfer() -> None:
    modules = package.from_make_install(), package.from_package()
    with cluster.boot(["6.12"] * 2) as hosts:
        for host, module in zip(hosts, modules):
            path = f"/lib/modules/{host.run('uname -r').strip()}/{module.place}"
            host.run(f"mkdir -p $(dirname {path})")
            host.shell.write(path, module.file.read_bytes())
            host.run("/sbin/depmod")
            host.add_device("rxe")
        # Nothing has loaded a transport: the socket layer does, when rds-bench asks for it.
        Load(hosts[0], hosts[1], "write --count 100").wait()
        if not all(host.counters().get("ib_connect_fast") for host in hosts):
            raise LabError("the socket layer has loaded stock")


def checks() -> list[tuple[str, Callable[[], None]]]:
    return [("installed/auto_loads_and_transfers", _transfer)]
