# SPDX-License-Identifier: GPL-2.0
"""Each allocation, mapping and post fails in turn. Small limits keep their number down.

Allocations fail on RoCE only, since siw does not survive its own failing: see docs/limits.md.
"""
import errno
import itertools
import re
from collections import defaultdict

import pytest

from lab import image, kernels
from lab.guest import Op, Sys, words
from lab.host import SOL_RDS, until
from lab.system import output
from rds import (GET_MR, INVALIDATE, KIB, NOTIFY, RDMA_MAP, SUCCESS, WRITE, connected, connection,
                 control, has_struck, inject, needs, parametrize, reset)

ALLOCATORS = {"slab": "/sys/kernel/debug/failslab", "page": "/sys/kernel/debug/fail_page_alloc"}
# The kernel fails the call whose running count is a multiple of the interval.
_counts = defaultdict(int)


def set_range(host, rule, start, end):
    for folder in ALLOCATORS.values():
        host.shell.write(f"{folder}/{rule}-start", hex(start))
        host.shell.write(f"{folder}/{rule}-end", hex(end))


def only_under(host, start, end):
    """Fail only allocations that have an address of this range on their stack."""
    set_range(host, "require", start, end)
    host.undo.callback(set_range, host, "require", 0, 2**64 - 1)


def only_under_our_code(host):
    """The socket layer has faults of its own: see docs/limits.md."""
    start = int(host.shell.read("/sys/module/rds_rdma/sections/.text"), 16)
    sizes = output(["size", "-A", image.BUILD / kernels.get("debug").release / "rds_rdma.ko"])
    only_under(host, start, start + int(re.search(r"^\.text +(\d+)", sizes, re.MULTILINE)[1]))


def each_failing_call(agent, *call):
    """Yield the result of the call with its first allocation failing, its second, and so on."""
    for nth in itertools.count(1):
        reply = agent.ask(Op.CALL_FAILING, *call, *[0] * (7 - len(call)), nth)
        yield reply.value
        if not reply.extra:
            assert nth > 2 and reply.value >= 0
            return


def each_fault(host, kind):
    """Arm the first fault point under our code, then the second, until one is not reached."""
    if kind not in ALLOCATORS:
        for skip in itertools.count():
            inject(host, kind, skip=skip)
            yield
            if not has_struck(host, kind):
                assert skip > 1
                return
    folder = ALLOCATORS[kind]
    only_under_our_code(host)
    host.shell.write(f"{folder}/times", 0)
    host.set(f"{folder}/probability", 100)
    for nth in itertools.count(1):
        _counts[host, kind] += nth
        host.shell.write(f"{folder}/interval", str(_counts[host, kind]).encode())
        host.shell.write(f"{folder}/times", b"1")
        yield
        if int(host.shell.read(f"{folder}/times")):
            host.shell.write(f"{folder}/times", b"0")
            assert nth > 3
            return


@needs("faults")
@parametrize("kind", [*(pytest.param(name, marks=needs("roce")) for name in ALLOCATORS),
                     "map", "post"])
def test_connect_send_and_receive(a, b, kind):
    left, right = connected(a, b)
    messages = [(left, left.buffer(9 * KIB)), (right, right.buffer(9 * KIB))]
    for _ in each_fault(a, kind):
        reset(b, a)
        for sender, message in messages:
            sender.send(message)
            assert sender.peer.receive().payload.holds(message)
    assert left.has_nothing() and right.has_nothing()


@needs("faults")
@parametrize("kind", ("map", "post"))
def test_operation_succeeds_once(a, b, kind):
    owner, user = connected(a, b)
    for _ in each_fault(b, kind):
        target, source = owner.buffer(200 * KIB), user.buffer(200 * KIB)
        user.rdma(owner.share(target), source, WRITE | NOTIFY, payload=source[:5000])
        assert owner.receive().length == 5000 and target.holds(source)
        assert user.status() == (0, SUCCESS)
        user.round_trip()
        assert user.has_nothing()


@needs("faults roce")
@parametrize("backend", ("frmr", "fmr"))
def test_registration_allocations(a, b, backend):
    owner, user = connected(a, b)
    target = owner.buffer(20 * KIB)
    args, cookie = owner.region(target)
    call = ((Sys.SETSOCKOPT, owner.fd, SOL_RDS, GET_MR, owner.agent.place(args), 32)
            if backend == "fmr" else
            (Sys.SENDMSG, owner.fd, owner.header(b"", control(RDMA_MAP, args)), 0))
    owner.free_mr(owner.get_mr(target), INVALIDATE)
    only_under_our_code(a)
    for result in each_failing_call(owner.agent, *call):
        assert result in (0, -errno.ENOMEM, -errno.EAGAIN), result
        if not result:
            assert backend == "fmr" or user.receive().cookie
            # The module's own fault points count too, and one resets the QP behind the message.
            owner.round_trip()
            assert user.can_write(cookie.words()[0], target)
            owner.free_mr(cookie.words()[0], INVALIDATE)
        assert not a.pinned_pages()


@needs("faults")
@parametrize("kind", ("map", "post", "flush"))
def test_more_failed_registrations_than_the_queue_is_deep(a, b, kind):
    owner, user = connected(a, b)
    target = owner.buffer(1)
    owner.free_mr(owner.get_mr(target), INVALIDATE)
    failures = 0
    for _ in range(24):  # A probe of the peer can take a fault instead.
        if failures == 12:
            break
        inject(a, kind)
        try:
            owner.free_mr(owner.get_mr(target), INVALIDATE)
        except OSError as error:
            assert error.errno in (errno.ENOMEM, errno.EAGAIN)
            failures += 1
        assert not a.pinned_pages()
    assert failures == 12 and user.can_write(owner.get_mr(target), target)


@needs("faults")
def test_empty_receive_queue_fills_again(a, b):
    left, right = connected(a, b)
    inject(b, "map", times=-1)
    assert left.send_many(40, bytes(8 * KIB)) == 40
    until("the sender is out of credits", lambda: connection(a, b)["credits"][:2] in ("0/", "1/"))
    inject(b, "map", probability=0)
    assert right.drain(40) == 40


@needs("faults roce")
def test_load_allocations(a, b):
    parameters, agent = a.parameters, a.shell
    a.unload()
    a.undo.callback(a.load, "ours", parameters)
    module, outcomes = agent.open("/lab/rds_rdma.ko"), []
    # Only what our init function allocates, and not the module loader before it
    only_under(a, *kernels.get("debug").extent_of("do_one_initcall"))
    a.cut()
    for result in each_failing_call(agent, Sys.FINIT_MODULE, module, agent.place(words([0], 1))):
        outcomes.append(result)
        if not result:
            a.run("rmmod rds_rdma")
        if outcomes[-15:] == [0] * 15:  # only debugfs is left, which the module can do without
            break
    agent.call(Sys.CLOSE, module)
    assert set(outcomes) == {0, -errno.ENOMEM}
