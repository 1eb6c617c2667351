/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_CM_H
#define _RDS_IB_CM_H

#include "ib_endpoint.h"

int rds_ib_cm_connect(struct rds_conn_path *path);
int rds_ib_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event);
struct rds_ib_endpoint *rds_ib_cm_new_attempt(struct rds_ib_conn *ic, bool passive);
void rds_ib_cm_accept(struct rds_ib_endpoint *ep, struct rdma_cm_id *id,
		      const struct rds_ib_offer *request, const struct rdma_conn_param *asked);
void rds_ib_cm_heard(void);
void rds_ib_cm_reject(struct rdma_cm_id *id);

#endif
