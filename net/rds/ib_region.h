/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_REGION_H
#define _RDS_IB_REGION_H

#include <rds/core.h>

/* The socket layer's four calls about memory regions */
void *rds_ib_get_mr(struct scatterlist *sg, unsigned long nr_pages, struct rds_sock *rs, u32 *key,
		    struct rds_connection *conn, u64 start, u64 len, int needs_paging);
void rds_ib_sync_mr(void *handle, int direction);
void rds_ib_free_mr(void *handle, int invalidate);
void rds_ib_flush_mrs(void);

struct rds_ib_endpoint;

void rds_ib_region_take_use(struct rds_ib_endpoint *ep, struct rds_header *hdr);

#endif
