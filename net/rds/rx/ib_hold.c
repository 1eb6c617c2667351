// SPDX-License-Identifier: GPL-2.0
/*
 * Holding a message back until the key that it uses up is dead.
 *
 * The reader goes on meanwhile, and starts further invalidations. Only later messages between
 * the same two sockets are held too, since RDS keeps those in order. A held message has been
 * acked, so it is delivered whatever becomes of the endpoint.
 */
#include "ib_rx_priv.h"

/* Tell whether a message between @inc's two sockets is held in a slot before @end. */
static bool rds_ib_hold_is_behind_another(struct rds_ib_holder *holder,
					  const struct rds_ib_inc *inc, u32 end)
{
	const struct rds_header *hdr = &inc->core.i_hdr;

	for (u32 count = holder->ring.head; count != end; count++) {
		const struct rds_ib_inc *other = rds_ib_holder_at(holder, count)->inc;

		if (other && other->core.i_hdr.h_dport == hdr->h_dport &&
		    other->core.i_hdr.h_sport == hdr->h_sport)
			return true;
	}
	return false;
}

/* The message may say that the peer has used one of our keys. Return true if that must die. */
static bool rds_ib_hold_note_key_use(struct rds_ib_rx *rx, struct rds_header *hdr,
				     struct rds_ib_waiter *waiter)
{
	const struct rds_ib_key_use use = {
		.local = &rx->ep->conn->local,
		.retained = rx->ep->fast_version ? NULL : &rx->retained,
		.frame = rx->reader.frames,
		.has_notices = rx->ep->fast_version >= RDS_IB_FAST_RESUMES,
		.waiter = waiter,
	};

	return !rds_ib_region_note_use(hdr, &use);
}

/**
 * rds_ib_hold_if_need_be - act on a whole message's extensions, and hold it if it has to wait
 * @rx: the receiver, whose holder has room
 * @inc: the message
 *
 * Context: The receive lock is held.
 * Return: true if the holder has taken the message over.
 */
bool rds_ib_hold_if_need_be(struct rds_ib_rx *rx, struct rds_ib_inc *inc)
{
	struct rds_ib_holder *holder = &rx->holder;
	struct rds_ib_held *held = rds_ib_holder_at(holder, holder->ring.tail);
	struct rds_header *hdr = &inc->core.i_hdr;

	held->waits = hdr->h_exthdr[0] && rds_ib_hold_note_key_use(rx, hdr, &held->waiter);
	if (!held->waits && !rds_ib_hold_is_behind_another(holder, inc, holder->ring.tail))
		return false;
	rds_ib_count(rx_held);
	holder->ring.tail++;
	held->inc = rds_ib_path_accept_early(rx->ep->conn->path, hdr) ? inc : NULL;
	if (!held->inc)
		rds_inc_put(&inc->core);
	return true;
}

/* Note that the key of a @held message is dead, and deliver all that no longer have to wait. */
void rds_ib_hold_release(struct rds_ib_rx *rx, struct rds_ib_held *held)
{
	struct rds_conn_path *path = rx->ep->conn->path;
	u64 next_seq = rds_ib_path_next_rx_seq(path);
	struct rds_ib_holder *holder = &rx->holder;

	held->waits = false;
	for (u32 count = holder->ring.head; count != holder->ring.tail; count++) {
		held = rds_ib_holder_at(holder, count);
		if (held->waits)
			continue;
		if (held->inc && !rds_ib_hold_is_behind_another(holder, held->inc, count)) {
			rds_ib_inc_deliver(held->inc);
			held->inc = NULL;
		}
		if (!held->inc && count == holder->ring.head)
			holder->ring.head++;
	}
	rds_ib_path_set_next_rx_seq(path, next_seq);
}
