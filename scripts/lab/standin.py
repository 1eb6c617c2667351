# SPDX-License-Identifier: GPL-2.0
"""The stand-in adapter: tests/standin, and the rxe and siw that are built with its shim."""
import shutil
from functools import cache
from pathlib import Path

from . import kernels
from .kernels import Kernel
from .system import ROOT, step

SOURCE = ROOT / "tests/standin"
PARAMETERS = "/sys/module/rdma_standin/parameters"
# Each personality of personalities.c, and the software device that does its work
PROVIDERS = {"mlx5": "rxe", "mlx4": "rxe", "bnxt_re": "rxe", "irdma": "rxe", "hns": "rxe",
             "cxgb4": "siw", "qedr": "siw", "erdma": "siw"}
DIRECT = "-direct"  # after a personality: DMA goes to the memory itself, with no bounce buffers


def personality(fabric: str) -> str:
    """Return the adapter that a fabric imitates, which for rxe and siw is none."""
    return "" if fabric in PROVIDERS.values() else fabric.removesuffix(DIRECT)


def provider(fabric: str) -> str:
    return PROVIDERS.get(personality(fabric), fabric)


@cache
def modules(kernel: Kernel, *providers: str) -> list[Path]:
    """Build the stand-in, and return it with those providers."""
    folder = ROOT / "build" / kernel.release / "standin"
    shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
    step("building the stand-in",
         kernel.make("-C", kernel.build, f"M={folder}", "W=1", "cmd_checkdoc=",
                     "KCFLAGS=-Werror"))
    return [folder / "rdma_standin.ko",
            *(kernels.built_apart(kernel, name, shim=SOURCE / "shim.h",
                                  symbols=folder / "Module.symvers") for name in providers)]
