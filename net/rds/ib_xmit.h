/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_XMIT_H
#define _RDS_IB_XMIT_H

#include <rds/core.h>

int rds_ib_xmit(struct rds_connection *conn, struct rds_message *rm, unsigned int hdr_off,
		unsigned int sg, unsigned int off);
int rds_ib_xmit_rdma(struct rds_connection *conn, struct rm_rdma_op *op);
int rds_ib_xmit_atomic(struct rds_connection *conn, struct rm_atomic_op *op);
void rds_ib_xmit_complete(struct rds_conn_path *path);

#endif
