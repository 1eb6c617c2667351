# SPDX-License-Identifier: GPL-2.0
"""Boots the transport as it is delivered: by `make install`, in a package or in a kernel."""
import pytest

from lab import cluster, kernels, package
from lab.load import Load
from rds import connection, flows, reset


def test_installed_module_loads_by_itself_and_transfers():
    modules = package.from_make_install(), package.from_package()
    with cluster.boot(["6.12"] * 2) as hosts:
        for host, module in zip(hosts, modules, strict=True):
            path = f"/lib/modules/{host.run('uname -r').strip()}/{module.place}"
            host.run(f"mkdir -p $(dirname {path})")
            host.shell.write(path, module.file.read_bytes())
            host.run("/sbin/depmod")
            host.add_device("rxe")
        # Nothing has loaded a transport: the socket layer does, when rds-bench asks for it.
        Load(hosts[0], hosts[1], "write --count 100").wait()
        assert all(host.counters().get("ib_connect_fast") for host in hosts)


@pytest.mark.parametrize("version", package.RELEASES)
def test_talks_to_an_earlier_release(version):
    module = package.module_of(package.RELEASES[version], kernels.get("6.12"))
    with cluster.boot(["newest", "6.12"]) as (new, old):
        old.shell.write("/lab/rds_rdma.ko", module.read_bytes())
        for host in (new, old):
            host.add_device("rxe")
            host.load("ours")
        assert old.shell.read("/sys/module/rds_rdma/version").strip() == version
        for client, server in ((new, old), (old, new)):
            for workload in ("write", "read"):
                assert Load(client, server, f"{workload} --count 100").wait()["ops"] == 100
            stream = Load(client, server, "stream --size 5000 --both-ways")
            flows(server)
            reset(client, server)
            flows(server, 1000)
            assert stream.finish()["total_ops"]
            assert connection(client, server)["format"] == "fast"


def test_built_in_without_ipv6_transfers():
    with cluster.boot([kernels.BUILT_IN, "newest"]) as (a, b):
        a.run("test ! -d /proc/sys/net/ipv6 && test ! -e /sys/module/rds_rdma/initstate")
        a.add_device("rxe")
        b.add_device("rxe")
        b.load("ours")
        for module in ("ours", "stock"):
            b.wait_until_unused()
            b.change_to(module)
            for tos, (client, server) in enumerate(((a, b), (b, a))):
                for workload in ("stream --size 5000", "write", "read"):
                    Load(client, server, f"{workload} --count 100 --tos {tos}").wait()
        count = a.counters()
        assert count["ib_connect_fast"] and count["ib_connect_stock"]
