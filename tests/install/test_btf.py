# SPDX-License-Identifier: GPL-2.0
"""The header that scripts/core-types makes from a kernel's BTF, and the builds that it stops.

Every command runs with the tools of the kernel's own Debian, and no others unless it says so.
"""
import lzma
import re
import shutil
import struct
import subprocess
from functools import cache

import pytest

from lab import kernels, system
from lab.system import ROOT

CORE_TYPES = ROOT / "scripts/core-types"
EM_AARCH64 = 183

# Each is fed from a pipe, as in a kernel's build.
COMPRESSORS = {
    "none": "cat",
    "gzip": "gzip -n1",
    "zstd": "zstd -1",
    "xz": "xz -0 --check=crc32 -T1",
    "lz4": "lz4 -l",
    "lzo": "lzop -1",
    "bzip2": "bzip2 -1",
    "lzma": "xz -0 --format=lzma",
}


def run(command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def succeeded(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refusal(done):
    assert done.returncode
    return done.stderr


def inside(kernel, folder, *command):
    """Run a command in the kernel's sandbox, which also sees that folder."""
    return run([*kernel.sandbox(), "--bind", folder, folder, *command])


def make(kernel, folder, *arguments):
    return inside(kernel, folder, "nice", "make", "-s", system.JOBS,
                  f"CROSS_COMPILE={kernel.cross_prefix}", f"BUILD={folder}/build", *arguments)


def without_image(kernel, root, types=None):
    """Lay out a kernel's headers and an rds.ko under root, and return the build tree."""
    shutil.copytree((types or kernel).modules / "kernel/net/rds",
                    root / "lib/modules" / kernel.release / "kernel/net/rds")
    for name in ("include/generated/utsrelease.h", ".config", "Module.symvers"):
        (root / "headers" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(kernel.build / name, root / "headers" / name)
    (root / "boot").mkdir()
    return root / "headers"


def with_image(kernel, root, image, place="boot/vmlinuz-{}"):
    headers = without_image(kernel, root)
    (root / place.format(kernel.release)).write_bytes(image)
    return headers


def copy_of_project(folder):
    for name in ("include", "net", "tests/kunit", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Makefile", folder)
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@cache
def header(name):
    kernel = kernels.get(name)
    return succeeded(run([*kernel.sandbox(), CORE_TYPES, kernel.build]))


@cache
def vmlinux():
    image = kernels.get("6.1").image.read_bytes()
    return lzma.LZMADecompressor().decompress(image[image.index(b"\xfd7zXZ\0"):])


@cache
def around_btf():
    """Return the part of 6.1's vmlinux that holds its BTF: compressing all of it is slow."""
    start, end = btf_bounds(vmlinux())
    return vmlinux()[start - 100_001:end + 100_000]


def btf_bounds(data):
    start = data.index(b"\x9f\xeb\x01\0\x18\0\0\0")
    return start, start + 24 + sum(struct.unpack_from("<2I", data, start + 16))


def raw_btf(data):
    start, end = btf_bounds(data)
    return data[start:end]


def boot_image(compression, data):
    """Put a compressed kernel between a stub and a trailer, as bzImage and EFI zboot do.

    The stub has each format's first bytes, as a decompressor's own code has.
    """
    system.install(["gzip", "zstd", "xz-utils", "lz4", "lzop", "bzip2"])
    stream = subprocess.run(COMPRESSORS[compression].split(), input=data, capture_output=True,
                            check=True).stdout
    stub = b"MZ\0\0zimg \xfd7zXZ\0 \x1f\x8b\x08 \x28\xb5\x2f\xfd \x9f\xeb\x01\0\x18\0\0\0 stub"
    return stub + stream + struct.pack("<I", len(data)) + b"trailer" * 100


def synthetic_btf(order, types, strings, more_header=b"", between=b""):
    return (struct.pack(f"{order}HBB5I", 0xeb9f, 1, 0, 24 + len(more_header), 0, len(types),
                        len(types) + len(between), len(strings))
            + more_header + types + between + strings)


@pytest.mark.parametrize("name", ["6.1", "6.12", "newest", "arm64-6.1", "arm64"])
def test_header_declares_every_function_of_core_h(name):
    declared = re.findall(r"^(?!typedef)\w.*?\b(rds_\w+)\(",
                          (ROOT / "include/rds/core.h").read_text(), re.MULTILINE)
    assert "rds_conn_create" in declared
    assert re.findall(r"^\w.*?\b(rds_\w+)\(.*\);$", header(name), re.MULTILINE) == declared


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_any_compression_gives_the_same_header(tmp_path, compression):
    headers = with_image(kernels.get("6.1"), tmp_path, boot_image(compression, around_btf()))
    # This machine has the decompressors, and may have another pahole than the sandbox.
    expected = succeeded(run([CORE_TYPES, kernels.get("6.1").build]))
    assert succeeded(run([CORE_TYPES, headers])) == expected


@pytest.mark.parametrize("place", ["lib/modules/{}/vmlinuz", "boot/vmlinux-{}", "boot/Image-{}"])
def test_image_is_found_in_its_other_places(tmp_path, place):
    kernel = kernels.get("6.1")
    headers = with_image(kernel, tmp_path, around_btf(), place)
    assert succeeded(inside(kernel, tmp_path, CORE_TYPES, headers)) == header("6.1")


def test_missing_decompressor_is_named(tmp_path):
    kernel = kernels.get("6.1")
    headers = with_image(kernel, tmp_path, boot_image("lzo", around_btf()))
    assert "install the package lzop" in refusal(inside(kernel, tmp_path, CORE_TYPES, headers))


def test_image_that_ends_within_its_btf_stops_the_build(tmp_path):
    kernel = kernels.get("6.1")
    headers = with_image(kernel, tmp_path, raw_btf(vmlinux())[:-1000])
    assert "has no BTF" in refusal(inside(kernel, tmp_path, CORE_TYPES, headers))


@pytest.mark.parametrize("order", ["<", ">"], ids=["little-endian", "big-endian"])
def test_join_takes_the_largest_btf_and_respects_its_header(tmp_path, order):
    small = synthetic_btf(order, b"tiny", b"\0x\0")
    base = synthetic_btf(order, b"base" * 100, b"\0kernel\0", more_header=bytes(8), between=b"gap!")
    (tmp_path / "kernel").write_bytes(b"odd" + small + base + small)
    (tmp_path / "module").write_bytes(b"ELF" + synthetic_btf(order, b"more", b"module\0") + b"end")
    joined = subprocess.run([ROOT / "scripts/module-btf", tmp_path / "module", tmp_path / "kernel"],
                            capture_output=True, check=True).stdout
    assert joined == synthetic_btf(order, b"base" * 100 + b"more", b"\0kernel\0module\0")


def while_running(release, btf, folder):
    """Make 6.1's header without its image, on a host that runs that release with that BTF."""
    kernel = kernels.get("6.1")
    headers = without_image(kernel, folder)
    (folder / "btf").write_bytes(btf)
    (folder / "uname").write_text(f"#!/bin/sh\necho {release}\n")
    (folder / "uname").chmod(0o755)
    return inside(kernel, folder, "--ro-bind", folder / "btf", "/sys/kernel/btf/vmlinux",
                  "--setenv", "PATH", f"{folder}:/usr/bin:/bin", CORE_TYPES, headers)


def test_running_kernel_stands_in_for_its_image(tmp_path):
    done = while_running(kernels.get("6.1").release, raw_btf(vmlinux()), tmp_path)
    assert succeeded(done) == header("6.1")


def test_running_kernel_of_another_release_is_not_used(tmp_path):
    done = while_running("6.1.0-other", raw_btf(vmlinux()), tmp_path)
    assert "install linux-image-" in refusal(done)


def test_running_kernel_of_another_build_stops_the_build(tmp_path):
    other = raw_btf(kernels.get("arm64-6.1").image.read_bytes())
    done = while_running(kernels.get("6.1").release, other, tmp_path)
    assert re.search("core-types: .* that of /sys/kernel/btf/vmlinux", refusal(done))


def test_types_of_another_release_stop_the_build(tmp_path):
    kernel = kernels.get("6.12")
    headers = without_image(kernel, tmp_path, types=kernels.get("6.1"))
    done = make(kernel, tmp_path, "-C", ROOT, f"KDIR={headers}")
    assert "but the headers are for" in refusal(done)


def test_types_of_another_build_stop_the_build(tmp_path):
    kernel = kernels.get("6.12")
    headers = without_image(kernel, tmp_path)
    versions = headers / "Module.symvers"
    versions.write_text(re.sub(r"0x\w+(?=\trds_conn_create\t)", "0x00000001", versions.read_text()))
    done = make(kernel, tmp_path, "-C", ROOT, f"KDIR={headers}")
    assert "symbol versions differ" in refusal(done)


def test_missing_function_stops_the_build(tmp_path):
    kernel, project = kernels.get("newest"), copy_of_project(tmp_path)
    edit(project / "include/rds/core.h", "rds_inc_put(", "rds_inc_gone(")
    done = make(kernel, tmp_path, "-C", project, f"KDIR={kernel.build}")
    assert "lacks the function rds_inc_gone" in refusal(done)


@pytest.mark.parametrize(("name", "old", "new", "function"), [
    ("6.1", "u64 cleared", "u32 cleared", "rds_cong_map_updated"),
    ("newest", "*msg, u64 sequence));", "*msg, u32 sequence));", "rds_send_path_drop_acked"),
], ids=["argument", "callback"])
def test_changed_prototype_stops_the_build(tmp_path, name, old, new, function):
    kernel, project = kernels.get(name), copy_of_project(tmp_path)
    edit(project / "include/rds/core.h", old, new)
    # The only object calls nothing, so only the declarations can disagree.
    (project / "net/rds/ib_only.c").write_text(
        '#include <linux/module.h>\n#include <rds/core.h>\nMODULE_LICENSE("GPL");\n')
    (project / "net/rds/Kbuild").write_text("obj-m := ib_only.o\n")
    done = make(kernel, tmp_path, "-C", project, f"KDIR={kernel.build}")
    assert re.search(f"conflicting types for .{function}.", refusal(done))


@pytest.mark.parametrize("name", ["arm64-6.1", "arm64"])
def test_module_builds_from_packages_for_arm64(tmp_path, name):
    kernel = kernels.get(name)
    done = make(kernel, tmp_path, "-C", ROOT, f"KDIR={kernel.build}")
    # kbuild has a notice for every module that it builds from headers without vmlinux.
    assert (done.returncode, re.sub("Skipping BTF generation.*\n", "", done.stderr)) == (0, "")
    module = (tmp_path / "build/rds_rdma.ko").read_bytes()
    assert struct.unpack_from("<H", module, 18) == (EM_AARCH64,)
    assert f"vermagic={kernel.release} ".encode() in module
