# SPDX-License-Identifier: GPL-2.0
"""What it takes to lose nothing with a stock peer, which says less about itself than we do."""
import time

from lab.host import until
from rds import (INVALIDATE, NOTIFY, PAGE, SUCCESS, USE_ONCE, WRITE, Socket, connected, connection,
                 fresh_lane, lone_message_is_acked, needs, parametrize, pool, reload, settle,
                 within)
from test_malformed import PORT, header, offer

RETRANSMITTED = 4


def play_stock(a, b, tos, *steps):
    """Return the command of a scripted peer on b that speaks stock's format."""
    data = offer(b.address, a.address, tos, fast=(0, 0, 0))
    return f"rds-peer connect {b.address} {a.address} {PORT} {data} {' '.join(steps)}"


@needs("mixed our-a")
@parametrize("key", ("use_once", "freed"))
def test_unfenced_read_is_retried_after_its_message(a, b, key):
    owner, user = connected(a, b, tos=fresh_lane())
    remote, local = owner.buffer(2 * PAGE), user.buffer(2 * PAGE)
    cookie = owner.share(remote, USE_ONCE * (key == "use_once"))
    user.round_trip()
    b.cut()
    user.rdma(cookie, local, NOTIFY, token=1)
    assert owner.receive().data == b"done"
    if key == "freed":
        owner.free_mr(cookie)
    else:
        Socket(a).close()
    settle()
    b.mend()
    assert user.status() == (1, SUCCESS) and local.holds(remote)


@needs("mixed our-a")
@parametrize("end", ("close", "invalidate", "cookie_0", "traffic"))
def test_kept_key_ends(a, b, end):
    owner, user = connected(a, b)
    source = user.buffer(PAGE)
    cookie = owner.share(owner.buffer(PAGE), USE_ONCE * (end in ("close", "traffic")))
    user.transfer(cookie, source, WRITE)
    if end == "close":
        owner.close()
    elif end == "invalidate":
        owner.free_mr(cookie, INVALIDATE)
    elif end == "cookie_0":
        owner.free_mr(cookie)
        owner.free_mr(0)
    else:
        assert user.send_many(260) == 260 and owner.drain(260) == 260
        cookie = owner.share(owner.buffer(PAGE))
        user.transfer(cookie, source, WRITE)
        owner.free_mr(cookie, INVALIDATE)
        settle()
    assert not a.pinned_pages()


@needs("mixed our-a")
def test_kept_keys_give_way_to_new_ones(a, b):
    reload(a, "rds_ib_mr_8k_pool_size=8")
    owner, user = connected(a, b, tos=fresh_lane())
    target, source = owner.buffer(PAGE), user.buffer(PAGE)
    for _ in range(2):
        user.transfer(owner.share(target, USE_ONCE), source, WRITE)
    assert pool(a, "8k")["used"] == 2
    assert len({owner.get_mr(target) for _ in range(8)}) == 8


@needs("mixed our-a")
def test_last_message_is_acked(a, b):
    _, right = lone_message_is_acked(a, b, fresh_lane())
    assert right.has_nothing()


@needs("slow roce")
def test_wedged_peer_is_dropped_and_an_idle_one_is_not(a, b, c):
    """The scripted peer's device takes our frames, and nothing ever answers them."""
    idle, wedged = fresh_lane(), fresh_lane()
    owner, user = connected(a, c, tos=idle)
    user.transfer(owner.share(owner.buffer(PAGE), USE_ONCE), user.buffer(PAGE), WRITE)
    b.spawn(play_stock(a, b, wedged, *["wait:10000"] * 3))
    until("it is up", lambda: connection(a, b, wedged)["state"] == "up")
    with within(15, a):
        until("it is dropped", lambda: connection(a, b, wedged)["last_drop"] == "peer_silent")
    time.sleep(1)
    assert connection(a, c, idle)["last_drop"] == "none"
    assert not a.pinned_pages()  # the time for a retry is over


@needs("network roce")
def test_first_message_after_a_restart_is_no_duplicate(a, b):
    tos = fresh_lane()
    receiver = Socket(a, tos=tos)

    def send(seq, payload, flags):
        return f"send:{header(len(payload), receiver.port, seq, flags=flags)}{payload.hex()}"
    # In one go: at a reset, our side would connect to the module on b.
    printed = b.run(play_stock(a, b, tos, send(1, b"old", 0), send(2, b"two", 0),
                               send(1, b"old", RETRANSMITTED), send(1, b"new", RETRANSMITTED),
                               send(1, b"new", RETRANSMITTED), send(2, b"end", 2), "expect:3"))
    assert [receiver.receive().data for _ in range(3)] == [b"old", b"two", b"new"], printed
    assert receiver.receive().data == b"end"
