/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The cm layer: it makes and frees connections and endpoints, connects, listens, tears
 * down, and watches over connections that carry no traffic.
 */
#ifndef _RDS_IB_CM_H
#define _RDS_IB_CM_H

#include "../conn/ib_conn.h"

/* The transport's operations */
int rds_ib_conn_alloc(struct rds_connection *conn, gfp_t gfp);
void rds_ib_conn_free(void *data);
int rds_ib_conn_connect(struct rds_conn_path *path);
void rds_ib_conn_shutdown(struct rds_conn_path *path);

int rds_ib_listen_bind(void);
int rds_ib_listen_start(struct rds_transport *transport);
void rds_ib_listen_stop(void);
void rds_ib_conns_destroy(void);

#endif
