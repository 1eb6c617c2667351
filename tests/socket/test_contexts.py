# SPDX-License-Identifier: GPL-2.0
"""Where the module's code runs, and the states that it goes through: see docs/architecture.md."""
from lab.host import until
from rds import (BACKENDS, INVALIDATE, PAGE, USE_ONCE, WRITE, connected, connection, counting,
                 fresh_lane, needs, parametrize, reset, tracing)


@needs("ours full")
def test_completions_run_in_softirq(a, b):
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    with tracing(a, "rds_ib_completion") as hits:
        assert user.can_write(owner.share(target), target)
    assert len(hits) >= 3 and all(hit["softirq"] for _, _, hit in hits)


@needs("ours full")
@parametrize("backend", BACKENDS)
def test_invalidation_before_a_delivery_needs_no_worker(a, b, backend):
    owner, user = connected(a, b)
    target = owner.buffer(PAGE)
    cookie = owner.share(target, USE_ONCE | INVALIDATE, backend)
    owner.round_trip()
    with counting(a) as grown, tracing(a, "rds_ib_post_send", "rds_ib_mr_unpin") as hits:
        user.rdma(cookie, user.buffer(PAGE), WRITE, to=owner.name)
        assert owner.receive().data == b"done"
    assert [(event, hit["softirq"]) for _, event, hit in hits if int(hit["key"], 0) == cookie] == [
        ("rds_ib_post_send", True), ("rds_ib_mr_unpin", True)]
    assert grown["ib_rx_held"] >= 1 and not grown["ib_mr_sleeps"]


@needs("ours full")
def test_reset_goes_through_the_states_in_order(a, b):
    tos = fresh_lane()
    left, _ = connected(a, b, tos=tos)
    number = connection(a, b, tos)["id"]
    with tracing(a, "rds_ib_endpoint_state", "rds_ib_tx_state") as hits:
        reset(a, b, tos)
        left.round_trip()
        until("it is up", lambda: connection(a, b, tos)["state"] == "up")
    states = [hit["state"] for _, _, hit in hits if hit["conn"] == number]
    assert [state for state in states if state != "error"][:4] == [
        "stopping", "draining", "drained", "dead"]
    assert states.index("connecting") < states.index("established") < states.index("live")
