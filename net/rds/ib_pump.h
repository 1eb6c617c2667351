/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_PUMP_H
#define _RDS_IB_PUMP_H

#include "ib_endpoint.h"

/* This much is posted without waiting for a completion. */
#define RDS_IB_BATCH_BYTES	SZ_64K

/* Is a message or a congestion map waiting to be posted? */
static inline bool rds_ib_pump_has_work(const struct rds_ib_tx *tx)
{
	return tx->queue.next != tx->queue.ring.tail || tx->map_due || tx->map_offset;
}

/* Is the peer waiting for a frame with our ack? */
static inline bool rds_ib_pump_owes_ack(const struct rds_ib_tx *tx)
{
	return tx->ack_wanted > tx->ack_sent || tx->probed;
}

/* Is a completion, or the end of a burst, sure to come and post what waits? */
static inline bool rds_ib_pump_busy(const struct rds_ib_tx *tx)
{
	return tx->queue.done != tx->queue.next || tx->in_burst;
}

/* Should waiting messages stay for that? */
static inline bool rds_ib_pump_gathers(const struct rds_ib_tx *tx)
{
	return rds_ib_pump_busy(tx) && tx->backlog < RDS_IB_BATCH_BYTES;
}

void rds_ib_pump(struct rds_ib_endpoint *ep, bool release);

#endif
