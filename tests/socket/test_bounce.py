# SPDX-License-Identifier: GPL-2.0
"""Under DMA bounce buffers a peer's bytes arrive, and the program's own are never overwritten."""
import time

from lab.guest import words
from lab.host import until
from rds import (BACKENDS, FADD, INVALIDATE, KIB, NOTIFY, PAGE, RDMA_DEST, SHORT_SENDS, SILENT,
                 SUCCESS, USE_ONCE, WRITE, connected, connection, control, core, needs, parametrize)


def pass_again(owner, cookie):
    owner.send(b"again", control(RDMA_DEST, words([cookie], 1)))
    assert owner.peer.receive().cookie == cookie


@core(adapters=True)
@needs("our-a bounce")
@parametrize("end", ("used_once", "freed", "invalidated"))
def test_refilled_buffer_and_its_neighbours_stay(a, b, end):
    owner, user = connected(a, b)
    for backend, (size, offset) in zip(BACKENDS * 2, ((8 * KIB, 0), (9000, 1234), (1, PAGE - 1),
                                                      (PAGE + 100, 0)), strict=True):
        area = owner.buffer(4 * PAGE)
        target, before, after = area[offset:offset + size], area[:offset], area[offset + size:]
        cookie = owner.share(target, USE_ONCE if end == "used_once" else 0, backend)
        before.fill(), after.fill()
        assert user.can_write(cookie, target)
        target.fill()
        if end != "used_once":
            owner.free_mr(cookie, INVALIDATE if end == "invalidated" else 0)
        owner.free_mr(0)
        if b.module == "ours":  # else a used-up key is retained
            until("it is unmapped", lambda: not a.pinned_pages())
        assert target.is_intact() and before.is_intact() and after.is_intact()


@core(adapters=True)
@needs("ours bounce")
def test_write_changes_only_its_own_part_of_a_lasting_region(a, b):
    owner, user = connected(a, b)
    region = owner.buffer(3 * PAGE, 100)
    cookie = owner.share(region)
    first, second, third = region[:5000], region[5000:5003], region[5003:]
    source = user.buffer(second.size)
    for flags in (WRITE, WRITE | SILENT):
        first.fill(), third.fill()
        user.rdma(cookie, source.fill(), flags, 5000, payload=b"" if flags & SILENT else b"done")
        if flags & SILENT:
            user.send(b"done")
        assert owner.receive().data == b"done"
        assert second.holds(source) and first.is_intact() and third.is_intact()


@core(adapters=True)
@needs("ours bounce")
def test_read_gets_what_the_program_has_written_since(a, b):
    owner, user = connected(a, b)
    source, copy = owner.buffer(3 * PAGE, 100), user.buffer(3 * PAGE)
    cookie = owner.share(source)
    for _ in range(2):
        source.fill()
        user.transfer(cookie, copy, 0)
        assert copy.holds(source)


@needs("mixed our-a bounce")
def test_stock_reads_what_the_program_wrote_before_it_passed_the_key(a, b):
    owner, user = connected(a, b)
    source, copy = owner.buffer(3 * PAGE, 100), user.buffer(3 * PAGE)
    cookie = owner.share(source)
    source.fill()
    pass_again(owner, cookie)
    user.transfer(cookie, copy, 0)
    assert copy.holds(source) and source.is_intact()


@needs("ours roce bounce")
@parametrize("flags", (0, USE_ONCE))
def test_passing_a_key_again_loses_no_write_in_flight(a, b, flags):
    owner, user = connected(a, b)
    region, source = owner.buffer(2 * PAGE), user.buffer(PAGE)
    cookie = owner.share(region, flags)
    user.round_trip()
    a.drop(SHORT_SENDS)
    user.rdma(cookie, source, WRITE)
    until("the WRITE has landed without its message", a.packets_dropped)
    own = region[PAGE:].fill()
    pass_again(owner, cookie)
    a.mend()
    assert owner.receive().data == b"done"
    assert region[:PAGE].holds(source) and own.is_intact()


@needs("ours roce bounce")
def test_notice_of_a_silent_write_survives_a_reset(a, b):
    owner, user = connected(a, b)
    target, source = owner.buffer(PAGE), user.buffer(PAGE)
    cookie = owner.share(target)
    user.round_trip()
    time.sleep(0.6)  # for the last acks
    a.drop(SHORT_SENDS)
    user.rdma(cookie, source, WRITE | SILENT | NOTIFY, payload=b"")
    until("the SEND's retries run out", lambda: connection(b, a)["state"] != "up")
    a.mend()
    assert user.status() == (0, SUCCESS)
    user.close()
    connected(b, a)
    assert target.holds(source)


@needs("ours atomics bounce")
def test_atomics_of_two_lanes_lose_no_update(a, b):
    (owner, late), (_, prompt) = connected(a, b), connected(a, b, tos=200)
    word = owner.buffer(8).set_words(40)
    cookie = owner.share(word)
    word.set_words(50)
    for user in (late, prompt):
        user.send_many(20, b"", user.atomic_args(FADD, cookie, user.buffer(8), 1, flags=0))
    assert [user.peer.drain(20) for user in (late, prompt)] == [20, 20]
    assert word.words() == (90,)
