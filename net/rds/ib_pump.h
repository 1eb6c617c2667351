/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_PUMP_H
#define _RDS_IB_PUMP_H

#include "ib_endpoint.h"

/* This much is posted without waiting for a completion. */
#define RDS_IB_BATCH_BYTES	SZ_64K

/* Is a completion, or the end of a burst, sure to come and post what waits? */
static inline bool rds_ib_pump_busy(const struct rds_ib_tx *tx)
{
	return tx->done != tx->next || tx->in_burst;
}

/* Should waiting messages stay for that? */
static inline bool rds_ib_pump_gathers(const struct rds_ib_tx *tx)
{
	return rds_ib_pump_busy(tx) && tx->backlog < RDS_IB_BATCH_BYTES;
}

void rds_ib_pump(struct rds_ib_endpoint *ep, bool release);
void rds_ib_pump_probe(struct work_struct *work);

#endif
