# SPDX-License-Identifier: GPL-2.0
"""`make install`, and the life of the package on Debian 12 and 13 with real kernel packages.

Builds are slow, so the cases of a class are the steps of one story on one machine. A case that
is chosen alone first takes the steps before it.
"""
import pytest

from lab import kernels, package
from lab.debian import DEBIAN_12, DEBIAN_13
from lab.package import DESTDIR, NAME, kernel_packages

FIRST_VERSION = package.RELEASES["0.1.0"]  # It left its builds to DKMS's AUTOINSTALL.
BACKPORTS = ("-t", "trixie-backports")
HOOK = "/etc/kernel/postinst.d/dkms-rds-fastreg"


def test_make_install_replaces_stock():
    assert str(package.from_make_install().place) == "updates/rds_rdma.ko"
    assert (DESTDIR / "usr/local/bin/rds-bench").exists()
    assert (DESTDIR / "usr/local/share/man/man1/rds-bench.1").exists()


def test_make_uninstall_restores_stock():
    package.from_make_install()
    package.make_in_destdir("uninstall")
    assert package.whose(DESTDIR, kernels.get("6.12").release) == "stock"
    assert [path for path in DESTDIR.glob("usr/**/*") if path.is_file()] == []


def has_initrd(host, release):
    return (host.root / f"boot/initrd.img-{release}").exists()


def version_for(host, release):
    return package.modinfo(package.chosen(host.root, release), "version")


def current_version():
    return package.deb().name.split("_")[1]


def break_source(host):
    host.shell("sed -i '1i #error broken' /usr/src/rds-fastreg-*/include/rds/core.h")


def mend_source(host):
    host.shell("sed -i '/^#error broken/d' /usr/src/rds-fastreg-*/include/rds/core.h")


def take_rds_from(host, release):
    """Debian's kernels all have RDS. Between its headers and its image, make this one lack it."""
    host.shell(f"sed -i '/^CONFIG_RDS/d' /lib/modules/{release}/build/.config\n"
               f"echo 'path-exclude=*/{release}/kernel/net/rds*' >/etc/dpkg/dpkg.cfg.d/no-rds")


def check_no_trace(host, release):
    assert host.shell(f"find /var/lib/dkms -name '*{release}*'") == ""
    assert host.shell(f"find /lib/modules/ -path '*/{release}/*' -name 'rds*'") == ""


def check_removed(host, release):
    assert host.whose(release) == "stock"
    assert "rds_rdma" not in host.shell(f"dpkg --verify linux-image-{release}")
    assert not (host.root / "var/lib/dkms/rds-fastreg").exists()
    assert host.shell("find /lib/modules/ -path '*/updates/*' -type f") == ""


class Story:
    """Runs each case after those that are defined before it, whichever of them were chosen."""

    @pytest.fixture(scope="class")
    def story(self):
        with package.machine(self.debian) as host:
            yield host, [name for name in vars(type(self)) if name.startswith("test_")]

    @pytest.fixture
    def host(self, story, request):
        host, steps = story
        while (step := steps.pop(0)) != request.node.originalname:
            getattr(self, step)(host)
        return host


class TestDebian12(Story):
    debian = DEBIAN_12

    def test_12_upgrade_mends_a_first_version_that_could_not_be_configured(self, host):
        bare, whole = host.release_of("amd64"), host.release_of("6.12-amd64")
        host.apt("install", f"linux-headers-{bare}", *kernel_packages(whole), "openssl")
        assert host.apt_status("install", package.deb_of(FIRST_VERSION)) == 100
        printed = host.apt("install", package.deb())
        assert f"not built for {bare} until linux-image-{bare} is installed" in printed
        assert version_for(host, whole) == current_version()

    def test_12_module_is_signed_and_rds_bench_runs(self, host):
        module = package.chosen(host.root, host.release_of("6.12-amd64"))
        assert "DKMS" in package.modinfo(module, "signer")
        host.shell("rds-bench --help")

    def test_12_kernel_without_rds_is_installed(self, host):
        release = host.release_of("cloud-amd64")
        printed = host.apt("install", f"linux-headers-{release}")
        assert f"not built for {release} until linux-image-{release} is installed" in printed
        take_rds_from(host, release)
        printed = host.apt("install", f"linux-image-{release}")
        assert f"not built for {release}, which has no RDS" in printed
        assert has_initrd(host, release)

    def test_12_failed_build_leaves_stock_and_a_whole_kernel(self, host):
        release = host.release_of("amd64")
        break_source(host)
        printed = host.apt("install", f"linux-image-{release}")
        assert f"the build for {release} failed" in printed
        assert host.whose(release) == "stock" and has_initrd(host, release)

    def test_12_package_is_configured_in_spite_of_such_kernels(self, host):
        printed = host.shell(f"/var/lib/dpkg/info/{NAME}.postinst configure 2>&1")
        assert "which has no RDS" in printed and "failed" in printed
        assert host.whose(host.release_of("6.12-amd64")) == "ours"

    def test_12_image_after_its_headers_gets_the_module(self, host):
        release = host.release_of("amd64")
        host.apt("purge", f"linux-image-{release}")
        mend_source(host)
        host.apt("install", f"linux-image-{release}")
        assert host.whose(release) == "ours"

    def test_12_hook_is_quiet_and_builds_nothing_twice(self, host):
        assert host.shell(f"{HOOK} {host.release_of('amd64')} 2>&1") == ""
        assert host.shell(f"{HOOK} {host.release_of('cloud-amd64')} 2>/dev/null") == ""

    def test_12_removing_a_kernel_leaves_nothing(self, host):
        release = host.release_of("amd64")
        host.apt("remove", f"linux-image-{release}")
        check_no_trace(host, release)

    def test_12_removal_restores_stock_and_its_hook_does_no_harm(self, host):
        release = host.release_of("6.12-amd64")
        host.apt("remove", NAME)
        check_removed(host, release)
        assert host.shell(f"{HOOK} {release} 2>&1") == ""
        host.apt("purge", NAME)
        assert host.shell("find /etc/kernel -name '*rds*'") == ""


class TestDebian13(Story):
    debian = DEBIAN_13

    def test_13_upgrade_mends_the_kernel_that_the_first_version_broke(self, host):
        stable, newest = host.release_of("amd64"), host.release_of("amd64", BACKPORTS[1])
        host.apt("install", *kernel_packages(stable), package.deb_of(FIRST_VERSION))
        assert version_for(host, stable) == "0.1.0"
        assert host.apt_status("install", *BACKPORTS, *kernel_packages(newest)) == 100
        assert not has_initrd(host, newest)
        host.apt("install", package.deb())
        assert version_for(host, stable) == version_for(host, newest) == current_version()
        assert has_initrd(host, newest)

    def test_13_removing_a_kernel_leaves_nothing(self, host):
        release = host.release_of("amd64", BACKPORTS[1])
        host.apt("purge", f"linux-base-{release}")
        check_no_trace(host, release)

    def test_13_kernel_from_backports_gets_the_module_in_one_build(self, host):
        release = host.release_of("amd64", BACKPORTS[1])
        printed = host.apt("install", *BACKPORTS, *kernel_packages("amd64"))
        assert printed.count(f"rds-fastreg: installed for {release}") == 1
        assert host.whose(release) == "ours" and has_initrd(host, release)

    def test_13_kernel_without_rds_is_installed(self, host):
        release = host.release_of("cloud-amd64", BACKPORTS[1])
        printed = host.apt("install", *BACKPORTS, f"linux-headers-{release}")
        assert f"not built for {release} until linux-image-{release} is installed" in printed
        take_rds_from(host, release)
        printed = host.apt("install", *BACKPORTS, f"linux-image-{release}")
        assert f"not built for {release}, which has no RDS" in printed
        assert has_initrd(host, release)

    def test_13_failed_build_for_a_replaced_kernel_leaves_its_new_stock(self, host):
        release = host.release_of("amd64", BACKPORTS[1])
        break_source(host)
        # The stock that DKMS has moved away now differs from the one that is about to come.
        host.shell(f"truncate -s 0 /var/lib/dkms/*/original_module/{release}/*/rds_rdma.ko.xz")
        printed = host.apt("reinstall", f"linux-modules-{release}", f"linux-image-{release}")
        assert f"the build for {release} failed" in printed
        assert host.whose(release) == "stock" and has_initrd(host, release)

    def test_13_removal_restores_stock(self, host):
        release = host.release_of("amd64")
        assert host.whose(release) == "ours"
        host.apt("remove", NAME)
        check_removed(host, release)
