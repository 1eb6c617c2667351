# SPDX-License-Identifier: GPL-2.0
"""What `make lint` says about the module's layers."""
import pytest

from lab import layers


@pytest.mark.parametrize(("files", "finding"), [
    ({"rx/a.c": '#include "../tx/ib_tx.h"\n#include "b.h"\n/* path->cp_lock */'}, ""),
    ({"tx/a.c": '#include "../rx/ib_rx.h"'}, "not below it"),
    ({"rx/a.c": '#include "../tx/ib_tx_priv.h"'}, "not that layer's public header"),
    ({"proto/a.c": '#include "../base/ib_base.h"'}, "must build in user space"),
    ({"tx/a.h": '#include "b.h"', "tx/b.h": '#include "a.h"'}, "in a circle"),
    ({"tx/a.c": "spin_lock(&path->cp_lock);"}, "names cp_lock"),
    ({"tx/a.c": "rdma_protocol_iwarp(ib, 1)"}, "names rdma_protocol_iwarp"),
    ({"other/a.c": ""}, "in no layer"),
], ids=["clean", "upward", "private", "proto", "circle", "socket-layer", "protocol", "folder"])
def test_breach_is_named(tmp_path, files, finding):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = layers.findings(tmp_path)
    assert finding in found and found.count("\n") == bool(finding)
