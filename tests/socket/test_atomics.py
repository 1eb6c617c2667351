# SPDX-License-Identifier: GPL-2.0
"""Atomics work where the device does them, and block nothing where it does not."""
import struct

from lab.host import until
from rds import (BACKENDS, CSWP, DROPPED, FADD, MASKED_CSWP, MASKED_FADD, NOTIFY, OTHER_ERROR,
                 RECVERR, SILENT, SUCCESS, connected, core, has_struck, inject, needs, parametrize,
                 reload, reset)


def counter(a, b, backend="frmr"):
    owner, user = connected(a, b)
    word = owner.buffer(8, 64).set_words(40)
    return owner, user, word, owner.share(word, backend=backend), user.buffer(8)


@core
@needs("ours atomics")
@parametrize("backend", BACKENDS)
def test_add_and_swap(a, b, backend):
    owner, user, word, cookie, old = counter(a, b, backend)
    for kind, operands, before, after in (
            (FADD, (2,), 40, 42), (CSWP, (41, 7), 42, 42), (CSWP, (42, 7), 42, 7),
            (MASKED_FADD, (1, 0), 7, 8), (MASKED_CSWP, (8, 9, -1, -1), 8, 9)):
        user.atomic(kind, cookie, old, *operands, token=kind)
        assert user.status() == (kind, SUCCESS) and owner.receive().data == b"done"
        assert (old.words(), word.words()) == ((before,), (after,))
    user.atomic(FADD, cookie, old, 1, flags=NOTIFY | SILENT)
    assert user.status() == (0, SUCCESS) and word.words() == (10,) and owner.has_nothing()


@needs("ours debug atomics")
def test_key_allows_atomics_although_their_trial_has_failed(a, b):
    reload(a, a.parameters)
    owner, user = connected(a, b)
    word = owner.buffer(8).set_words(40)
    inject(a, "map")
    cookie = owner.get_mr(word)
    user.atomic(FADD, cookie, user.buffer(8), 2)
    assert has_struck(a, "map") and user.status() == (0, SUCCESS) and word.words() == (42,)


@core(adapters=True)
@needs("ours")
def test_what_the_device_cannot_do_gets_one_error(a, b):
    _, user, word, cookie, old = counter(a, b)
    user.option(RECVERR, struct.pack("i", 1))
    user.atomic(MASKED_FADD, cookie, old, 1, 0x80, token=0)
    user.atomic(MASKED_CSWP, cookie, old, 40, 1, 0xff, 0xff, token=1, flags=SILENT)
    user.atomic(FADD, cookie, old, 1, token=2, offset=0 if a.provider == "siw" else 1)
    assert sorted(user.status() for _ in range(3)) == [(n, OTHER_ERROR) for n in range(3)]
    user.round_trip()
    assert word.words() == (40,) and old.is_intact() and user.has_nothing()


@needs("ours atomics direct")
def test_never_applied_twice(a, b):
    owner, user, word, cookie, old = counter(a, b)
    user.atomic(FADD, cookie, old, 0)
    assert user.status() == (0, SUCCESS) and owner.receive().data == b"done"
    user.round_trip()
    b.cut()
    user.atomic(FADD, cookie, old, 1, token=1)
    until("it is applied", lambda: word.words() == (41,))
    reset(b, a)
    assert user.status() == (1, DROPPED)
    b.mend()
    user.round_trip()
    assert word.words() == (41,) and user.has_nothing()
