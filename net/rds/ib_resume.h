/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RESUME_H
#define _RDS_IB_RESUME_H

#include "ib_endpoint.h"

/* Will the peer say what it has received, and answer a question about a key? */
static inline bool rds_ib_peer_resumes(const struct rds_ib_endpoint *ep)
{
	return ep->fast >= RDS_IB_FAST_RESUMES;
}

void rds_ib_resume_take_queue(struct rds_ib_endpoint *ep);
void rds_ib_resume_meet(struct rds_ib_endpoint *ep, const struct rds_ib_hello *hello);
void rds_ib_suspend(struct rds_ib_endpoint *ep);
void rds_ib_suspend_hide(struct rds_ib_conn *ic);
void rds_ib_suspend_sweep(struct rds_ib_conn *ic);
void rds_ib_suspend_end(struct rds_ib_conn *ic);

#endif
