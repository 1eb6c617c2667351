/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_SELFCM_H
#define _RDS_IB_SELFCM_H

#include <rdma/rdma_cm.h>

#include "ib_address.h"

/**
 * struct rds_ib_selfcm - a connection from a device to itself, made by the CM
 * @pd: of both QPs
 * @attr: likewise
 * @active: the id that dials; its QP is the one to post on
 * @passive: the id that answers; set by the listener's handler
 * @event_came: completed for each event of @active
 * @event: the latest of them
 */
struct rds_ib_selfcm {
	struct ib_pd *pd;
	struct ib_qp_init_attr attr;
	struct rdma_cm_id *active;
	struct rdma_cm_id *passive;
	struct completion event_came;
	enum rdma_cm_event_type event;
};

int rds_ib_selfcm_connect(struct rds_ib_selfcm *cm, struct ib_pd *pd,
			  const struct ib_qp_init_attr *attr, const struct rds_ib_address *addr);
void rds_ib_selfcm_close(struct rds_ib_selfcm *cm);

#endif
