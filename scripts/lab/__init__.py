# SPDX-License-Identifier: GPL-2.0
"""The lab: QEMU hosts joined by soft-RoCE, for the demo, tests and benchmarks."""
