// SPDX-License-Identifier: GPL-2.0
/*
 * The server's side of qualify. It knows nothing of the checks: it carries out
 * orders with the client's keys, and reports how each has ended.
 */
#include <stdint.h>
#include <string.h>

#include "buffer.h"
#include "host.h"
#include "order.h"
#include "session.h"
#include "util.h"
#include "watchdog.h"

enum slot_state { SLOT_IDLE, SLOT_HELD, SLOT_POSTED };

static struct slot {
	enum slot_state state;
	struct channel *ch;
	__u64 number;
	struct order order;
	struct outcome outcome;
	struct buffer buffer;
} slots[ORDER_SLOTS];

static_assert(sizeof(struct host) <= NOTE_BODY_MAX);

static void describe_host(const struct channel *ch, struct host *host)
{
	union rdsock_addr local = {};
	socklen_t len = sizeof(local);

	if (getsockname(ch->fd, &local.any, &len))
		fail("getsockname: %m");
	host_describe(host, &local);
}

static void send_host(struct channel *ch)
{
	struct host host;
	const struct note note = { .type = NOTE_HOST, .body = &host, .body_len = sizeof(host) };

	describe_host(ch, &host);
	channel_send(ch, &note);
}

static struct note note_about(const struct slot *slot, enum note_type type)
{
	return (struct note) { .type = type, .slot = slot - slots, .value = slot->number };
}

static void send_outcome(struct slot *slot)
{
	slot->state = SLOT_IDLE;
	order_send(slot->ch, note_about(slot, NOTE_OUTCOME), &slot->outcome,
		   sizeof(slot->outcome));
}

static void describe_transfer(const struct slot *slot, union rdsock_cmsg *cmsg)
{
	static struct rds_iovec iovecs[MAX_IOVECS];
	const struct order *order = &slot->order;
	const struct rds_rdma_args args = {
		.cookie = order->cookie,
		.remote_vec = { .addr = order->remote_offset, .bytes = order->size },
		.local_vec_addr = (uintptr_t)iovecs,
		.nr_local = order->pieces ? order->pieces : 1,
		.flags = (order->action == ACTION_WRITE ? RDS_RDMA_READWRITE : RDS_RDMA_FENCE) |
			 (order->silent ? RDS_RDMA_SILENT : 0) | RDS_RDMA_NOTIFY_ME,
		.user_token = slot - slots,
	};

	rdsock_split(iovecs, args.nr_local, slot->buffer.data, order->size);
	rdsock_cmsg(cmsg, RDS_CMSG_RDMA_ARGS, &args, sizeof(args));
}

static void describe_atomic(const struct slot *slot, union rdsock_cmsg *cmsg)
{
	const struct order *order = &slot->order;
	struct rds_atomic_args args = {
		.cookie = order->cookie,
		.local_addr = (uintptr_t)slot->buffer.data,
		.remote_addr = order->remote_offset,
		.flags = RDS_RDMA_NOTIFY_ME,
		.user_token = slot - slots,
	};

	memcpy(&args.m_cswp, order->operands, sizeof(args.m_cswp));
	rdsock_cmsg(cmsg, (int)order->atomic, &args, sizeof(args));
}

/* An operation is silent only if its message is empty. */
static void send_silently(const struct channel *ch, union rdsock_cmsg *cmsg)
{
	while (rdsock_send(ch->fd, &ch->peer, "", 0, cmsg, 0) < 0)
		retry_or_fail("send with RDMA");
}

static void post(struct slot *slot)
{
	struct note reply = note_about(slot, NOTE_REPLY);
	union rdsock_cmsg cmsg;

	if (slot->order.action == ACTION_ATOMIC)
		describe_atomic(slot, &cmsg);
	else
		describe_transfer(slot, &cmsg);
	reply.cmsg = &cmsg;
	slot->state = SLOT_POSTED;
	if (slot->order.silent)
		send_silently(slot->ch, &cmsg);
	else
		channel_send(slot->ch, &reply);
}

/* The client takes the slots in turn, so the oldest follows the @newest. */
static void post_held(size_t newest)
{
	for (size_t i = 1; i < ORDER_SLOTS; i++) {
		struct slot *slot = &slots[(newest + i) % ORDER_SLOTS];

		if (slot->state == SLOT_HELD)
			post(slot);
	}
}

static bool is_atomic(__u64 type)
{
	return type == RDS_CMSG_ATOMIC_FADD || type == RDS_CMSG_MASKED_ATOMIC_FADD ||
	       type == RDS_CMSG_ATOMIC_CSWP || type == RDS_CMSG_MASKED_ATOMIC_CSWP;
}

static bool is_possible(const struct order *order)
{
	if (order->action == ACTION_ATOMIC && !is_atomic(order->atomic))
		return false;
	return order->action <= ACTION_RELEASE && order->size <= MIB &&
	       order->pieces <= MAX_IOVECS;
}

/* With stock, an atomic that the device lacks blocks all traffic to that peer. */
static void refuse_if_stock(const struct channel *ch)
{
	struct host host;

	describe_host(ch, &host);
	if (!host_is_ours(&host))
		fail("an atomic is not safe on stock");
}

static void begin_operation(struct slot *slot)
{
	const struct order *order = &slot->order;

	if (order->action == ACTION_ATOMIC)
		refuse_if_stock(slot->ch);
	buffer_place(&slot->buffer, order->size, order->local_offset,
		     order->action == ACTION_WRITE ? order->pattern : ~order->pattern);
	slot->state = SLOT_HELD;
	if (!order->held)
		post(slot);
}

static void carry_out(struct slot *slot)
{
	struct params *p = &slot->ch->session->params;

	switch (slot->order.action) {
	case ACTION_NONE:
		break;
	case ACTION_RESIZE:
		p->size = slot->order.size;
		p->reply = slot->order.size;
		break;
	case ACTION_RELEASE:
		post_held(slot - slots);
		break;
	default:
		begin_operation(slot);
		return;
	}
	send_outcome(slot);
}

static bool take_note(struct channel *ch, const struct note *note)
{
	struct order order;
	struct slot *slot;

	if (note->type == NOTE_HOST) {
		send_host(ch);
		return true;
	}
	if (note->type != NOTE_ORDER || !order_decode(note, &order, sizeof(order)))
		return false;
	slot = &slots[note->slot];
	if (slot->state != SLOT_IDLE || !is_possible(&order))
		return false;
	if (!order.cookie)
		order.cookie = note->cookie;
	slot->ch = ch;
	slot->number = note->value;
	slot->order = order;
	slot->outcome = (struct outcome) { .cookie = note->cookie };
	carry_out(slot);
	return true;
}

static void take_status(struct channel *, const struct rds_rdma_notify *notify)
{
	struct slot *slot = &slots[notify->user_token % ORDER_SLOTS];
	ssize_t bad;

	if (slot->state != SLOT_POSTED)
		fail("expected one status for order %llu, but got another: %s",
		     slot->number, rdsock_status_name(notify->status));
	bad = buffer_mismatch(&slot->buffer, slot->order.pattern);
	slot->outcome.status = notify->status;
	slot->outcome.good_bytes = bad < 0 ? slot->order.size : (__u64)bad;
	slot->outcome.overrun = !buffer_guards_intact(&slot->buffer);
	if (slot->order.action == ACTION_ATOMIC)
		memcpy(&slot->outcome.fetched, slot->buffer.data, sizeof(__u64));
	send_outcome(slot);
}

/* The two hosts' guards must differ, or an overrun could copy one onto the other. */
static void prepare(struct channel *ch)
{
	seed_patterns(~ch->session->params.seed);
}

const struct role order_server = {
	.prepare = prepare,
	.data = channel_send_data,
	.note = take_note,
	.status = take_status,
};
