# SPDX-License-Identifier: GPL-2.0
"""The rules of the module's layers, which docs/architecture.md explains."""
import os
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# From the bottom up. The top, "", is ib_main.c.
LAYERS = ("base", "proto", "dev", "mr", "conn", "tx", "rx", "cm", "admin", "")

# What only some files may name
RESERVED = {
    "the socket layer's private state": (
        (r"(?:->|\.)(cp_(?!transport_data|cm_lock|conn\b|wq\b)\w+|c_map_queued|m_page_addrs"
         r"|m_rs\w*|m_flags|m_conn_item|m_ack_seq|m_final_op|rs_(?!sk\b|bound_sin6)\w+|r_\w+"
         r"|i_refcount|op_notif\w+|op_recverr|op_rdma_mr)\b"),
        ("base/ib_socket_layer.c", "base/ib_socket_layer.h")),
    "a device's protocol or driver": (
        r"\b(rdma_protocol_\w+|driver_id|node_desc|ib_uses_virt_dma)\b",
        # The others find a port's GID, and inject faults for tests.
        ("dev/ib_caps.c", "dev/ib_address.c", "dev/ib_verbs.c")),
    "a private field of the RDMA core": (r"\b(comp_wq)\b", ()),
}


def _include_findings(name: str, included: str) -> Iterator[str]:
    layer, other = os.path.dirname(name), os.path.dirname(included)
    if other == layer:
        return
    if layer == "proto":
        yield f"includes {included}, but must build in user space"
    elif other not in LAYERS or LAYERS.index(other) > LAYERS.index(layer):
        yield f"includes {included}, which is not below it"
    elif included != f"{other}/ib_{other}.h":
        yield f"includes {included}, which is not that layer's public header"


def _file_findings(name: str, code: str, includes: list[str]) -> Iterator[str]:
    if os.path.dirname(name) not in LAYERS:
        yield "is in no layer"
        return
    for included in includes:
        yield from _include_findings(name, included)
    for what, (pattern, files) in RESERVED.items():
        if name not in files:
            yield from (f"names {word}, {what}" for word in sorted(set(re.findall(pattern, code))))


def findings(top: Path) -> str:
    """Return a line for each breach of the rules among the sources under top."""
    lines: list[str] = []
    graph = {}
    for path in sorted(top.rglob("*.[ch]")):
        name = str(path.relative_to(top))
        code = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        graph[name] = [os.path.normpath(os.path.join(os.path.dirname(name), included))
                       for included in re.findall(r'^#include "(.*)"', code, re.MULTILINE)]
        lines += (f"{name}: {text}\n" for text in _file_findings(name, code, graph[name]))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        lines.append(f"includes go in a circle: {', '.join(error.args[1])}\n")
    return "".join(lines)
