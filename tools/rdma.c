// SPDX-License-Identifier: GPL-2.0
/*
 * The write and read workloads. Each side has a buffer per slot of --depth. The
 * client registers one and sends the key; the server transfers the data and
 * replies in the same message.
 *
 * With stock, a reset drops operations in flight. With --survive the server, who
 * is notified, tells the client. The reply may have arrived even so; it then
 * came first, and the client lets it stand.
 */
#include <stdint.h>
#include <unistd.h>

#include "meter.h"
#include "session.h"
#include "util.h"
#include "watchdog.h"

/* A status token holds the operation's number above the slot's. */
constexpr int SLOT_BITS = 16;
constexpr __u64 NONE = ~0ULL;

struct slot {
	unsigned int index;
	void *buffer;
	rds_rdma_cookie_t cookie;
	__u64 seq;		/* of the operation that has the buffer, or NONE */

	/* Client. */
	__u64 began;
	__u64 replied;		/* the last operation to get a reply, or NONE */

	/* Server: a request that waits for the buffer, or NONE. */
	__u64 waiting;
};

static const struct params *params_of(const struct channel *ch)
{
	return &ch->session->params;
}

static bool is_write(const struct channel *ch)
{
	return params_of(ch)->workload == WORK_WRITE;
}

static struct slot *slot_at(const struct channel *ch, unsigned int index)
{
	struct slot *slots = ch->state;

	return index < params_of(ch)->depth ? &slots[index] : nullptr;
}

static void prepare_slots(struct channel *ch)
{
	const struct params *p = params_of(ch);
	size_t page = sysconf(_SC_PAGESIZE);
	size_t span = (p->size + page - 1) / page * page;
	void *buffers = alloc_pages(p->depth * span);

	ch->state = alloc_array(p->depth, sizeof(struct slot));
	for (unsigned int i = 0; i < p->depth; i++)
		*slot_at(ch, i) = (struct slot) {
			.index = i,
			.buffer = buffers + i * span,
			.seq = NONE,
			.replied = NONE,
			.waiting = NONE,
		};
}

static void send_about(struct channel *ch, const struct slot *slot,
		       enum note_type type, union rdsock_cmsg *cmsg)
{
	const struct note note = {
		.type = type,
		.slot = slot->index,
		.value = slot->seq,
		.cmsg = cmsg,
	};

	channel_send(ch, &note);
}

/* The client. Its channel's "received" counts the operations that are over. */

static union rdsock_cmsg *offer_buffer(struct channel *ch, struct slot *slot,
				       union rdsock_cmsg *cmsg)
{
	const struct params *p = params_of(ch);
	__u64 flags = (is_write(ch) ? RDS_RDMA_READWRITE : 0) |
		      (p->free == FREE_ONCE ? RDS_RDMA_USE_ONCE : 0);
	struct rds_get_mr_args region;

	region = rdsock_region(slot->buffer, p->size, &slot->cookie, flags);
	while (rdsock_offer(ch->fd, &region, p->get_mr, cmsg))
		retry_or_fail("RDS_GET_MR");
	return cmsg;
}

static void request(struct channel *ch, struct slot *slot)
{
	union rdsock_cmsg cmsg;

	if (!channel_may_begin(ch)) {
		if (ch->sent == ch->received)
			channel_settle(ch);
		return;
	}
	slot->seq = ch->sent++;
	if (!is_write(ch))
		channel_fill(ch, slot->buffer, params_of(ch)->size, slot->seq);
	slot->began = meter_begin();
	send_about(ch, slot, NOTE_REQUEST, offer_buffer(ch, slot, &cmsg));
	watchdog_feed();
}

static void client_start(struct channel *ch)
{
	for (unsigned int i = 0; i < params_of(ch)->depth; i++)
		request(ch, slot_at(ch, i));
}

static void free_key(struct channel *ch, const struct slot *slot)
{
	if (rdsock_free_mr(ch->fd, slot->cookie, params_of(ch)->free == FREE_INVALIDATE))
		fail("RDS_FREE_MR: %m");
}

static void take_reply(struct channel *ch, struct slot *slot)
{
	/* The reply's arrival has already released a use-once key. */
	if (params_of(ch)->free != FREE_ONCE)
		free_key(ch, slot);
	if (is_write(ch))
		channel_verify(ch, slot->buffer, params_of(ch)->size, slot->seq);
	slot->replied = slot->seq;
	meter_end(slot->began);
}

static bool client_note(struct channel *ch, const struct note *note)
{
	bool dropped = note->type == NOTE_DROPPED && params_of(ch)->survive;
	struct slot *slot = slot_at(ch, note->slot);

	if (!slot || note->value == NONE)
		return false;
	if (dropped && note->value == slot->replied) {
		slot->replied = NONE;
		return true;
	}
	if (note->value != slot->seq || (!dropped && note->type != NOTE_REPLY))
		return false;

	if (dropped) {
		free_key(ch, slot);
		meter_drop();
	} else {
		take_reply(ch, slot);
	}
	slot->seq = NONE;
	ch->received++;
	request(ch, slot);
	return true;
}

const struct role rdma_client = {
	.prepare = prepare_slots,
	.start = client_start,
	.note = client_note,
};

/* The server. */

/*
 * A WRITE can do without a status: the client asks for the slot again only after
 * the reply, which arrives after the data.
 */
static bool wants_status(const struct channel *ch)
{
	return !is_write(ch) || params_of(ch)->survive;
}

static void server_prepare(struct channel *ch)
{
	const int on = 1;

	prepare_slots(ch);
	if (!wants_status(ch) &&
	    setsockopt(ch->fd, SOL_RDS, RDS_RECVERR, &on, sizeof(on)))
		fail("RDS_RECVERR: %m");
}

static __u64 token_of(const struct slot *slot)
{
	return slot->seq << SLOT_BITS | slot->index;
}

static void transfer(struct channel *ch, const struct slot *slot)
{
	static struct rds_iovec iovecs[MAX_IOVECS];
	const struct params *p = params_of(ch);
	const struct rds_rdma_args args = {
		.cookie = slot->cookie,
		.remote_vec.bytes = p->size,
		.local_vec_addr = (uintptr_t)iovecs,
		.nr_local = p->iovecs,
		.flags = (is_write(ch) ? RDS_RDMA_READWRITE : RDS_RDMA_FENCE) |
			 (wants_status(ch) ? RDS_RDMA_NOTIFY_ME : 0),
		.user_token = token_of(slot),
	};
	union rdsock_cmsg cmsg;

	rdsock_split(iovecs, p->iovecs, slot->buffer, p->size);
	if (is_write(ch))
		channel_fill(ch, slot->buffer, p->size, slot->seq);
	send_about(ch, slot, NOTE_REPLY,
		   rdsock_cmsg(&cmsg, RDS_CMSG_RDMA_ARGS, &args, sizeof(args)));
}

/* The next request for a slot can overtake the status of the last. */
static void serve_waiting(struct channel *ch, struct slot *slot)
{
	if (slot->waiting == NONE || slot->seq != NONE)
		return;
	slot->seq = slot->waiting;
	slot->waiting = NONE;
	transfer(ch, slot);
	if (wants_status(ch))
		ch->unnotified++;
	else
		slot->seq = NONE;
}

static bool server_note(struct channel *ch, const struct note *note)
{
	struct slot *slot = slot_at(ch, note->slot);

	if (note->type != NOTE_REQUEST || !slot || slot->waiting != NONE)
		return false;
	channel_expect(ch, note->value);
	if (!note->cookie)
		fail("data error: socket %u, request %llu came without a key",
		     ch->index, note->value);
	slot->waiting = ch->received++;
	slot->cookie = note->cookie;
	serve_waiting(ch, slot);
	return true;
}

static void server_status(struct channel *ch, const struct rds_rdma_notify *notify)
{
	struct slot *slot = slot_at(ch, notify->user_token % (1 << SLOT_BITS));
	__u64 seq = notify->user_token >> SLOT_BITS;

	if (notify->status != RDS_RDMA_SUCCESS && !params_of(ch)->survive)
		fail("socket %u: RDMA operation %llu failed with %s",
		     ch->index, seq, rdsock_status_name(notify->status));
	if (!slot || slot->seq == NONE || token_of(slot) != notify->user_token)
		fail("socket %u: a second or unrequested status for RDMA operation %llu",
		     ch->index, seq);

	if (notify->status != RDS_RDMA_SUCCESS)
		send_about(ch, slot, NOTE_DROPPED, nullptr);
	else if (!is_write(ch))
		channel_verify(ch, slot->buffer, params_of(ch)->size, slot->seq);
	slot->seq = NONE;
	ch->unnotified--;
	serve_waiting(ch, slot);
	channel_confirm(ch);
}

const struct role rdma_server = {
	.prepare = server_prepare,
	.note = server_note,
	.status = server_status,
};
