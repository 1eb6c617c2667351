/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_INC_H
#define _RDS_IB_INC_H

#include <linux/bvec.h>
#include <rds/core.h>

/**
 * struct rds_ib_inc - a received message
 * @core: the socket layer's part
 * @charge: bytes counted against the cap, once a socket has it
 * @in_share: they count against its port's share too
 * @nr_parts: pieces of pages that hold a large payload so far
 * @max_parts: room for them; 0 if the payload is small, and follows in their place
 * @parts: see there
 */
struct rds_ib_inc {
	struct rds_incoming core;
	u32 charge:31;
	u32 in_share:1;
	u16 nr_parts;
	u16 max_parts;
	struct bio_vec parts[];
};

/* Where a small payload goes, or NULL */
static inline void *rds_ib_inc_bytes(struct rds_ib_inc *inc)
{
	return inc->max_parts ? NULL : inc->parts;
}

int rds_ib_incs_init(void);
void rds_ib_incs_exit(void);
bool rds_ib_incs_at_cap(void);
s64 rds_ib_incs_bytes(void);

struct rds_ib_inc *rds_ib_inc_alloc(struct rds_conn_path *path, const struct rds_header *hdr,
				    u64 arrival);
bool rds_ib_inc_append(struct rds_ib_inc *inc, struct page *page, u32 offset, u32 len);
void rds_ib_inc_deliver(struct rds_ib_inc *inc);
int rds_ib_inc_copy_to_user(struct rds_incoming *core, struct iov_iter *to);
void rds_ib_inc_free(struct rds_incoming *core);

#endif
