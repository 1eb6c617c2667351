/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RETIRE_H
#define _RDS_IB_RETIRE_H

#include "ib_endpoint.h"

/* An iWARP device completes a request once TCP has it, so there only an ack proves arrival. */
static inline bool rds_ib_retires_on_ack(const struct rds_ib_endpoint *ep,
					 const struct rds_ib_entry *entry)
{
	return ep->dev->iwarp && entry->running;
}

void rds_ib_entry_unmap(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry);
void rds_ib_retire_unacked(struct rds_ib_endpoint *ep, struct rds_ib_entry *entry);
void rds_ib_retire_release(struct rds_ib_endpoint *ep);
void rds_ib_retire(struct rds_ib_endpoint *ep);
enum rds_ib_reason rds_ib_retire_acked(struct rds_ib_endpoint *ep, u64 ack);

#endif
