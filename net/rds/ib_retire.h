/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RETIRE_H
#define _RDS_IB_RETIRE_H

#include "ib_endpoint.h"

/* An iWARP device completes a request once TCP has it, so there only an ack proves arrival. */
static inline bool rds_ib_retires_on_ack(const struct rds_ib_endpoint *ep,
					 const struct rds_message *rm)
{
	return ep->dev->iwarp && rds_ib_has_ops(rm);
}

void rds_ib_retire(struct rds_ib_endpoint *ep);
void rds_ib_retire_all(struct rds_ib_endpoint *ep);
enum rds_ib_reason rds_ib_retire_acked(struct rds_ib_endpoint *ep, u64 ack);

#endif
