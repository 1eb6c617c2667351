/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_MR_H
#define _RDS_IB_MR_H

#include <linux/rhashtable-types.h>

#include "ib_address.h"

struct rds_ib_device;
struct rds_ib_mr;
struct rds_ib_owner;
struct rds_ib_pool;
struct rds_ib_retries;
struct sock;

/* An MR is always on the list of its state. docs/memory-registration.md has the diagram. */
enum rds_ib_mr_state {
	RDS_IB_MR_CLEAN,	/* key dead, no pages; reused first in, first out */
	RDS_IB_MR_USED,		/* key alive, or about to be */
	RDS_IB_MR_FREE,		/* released; key alive until the next flush */
	RDS_IB_MR_DYING,	/* being invalidated, by the holder of the flush lock */
	RDS_IB_MR_REVOKED,	/* key dead, no pages, but the socket layer still holds it */
	RDS_IB_MR_DROP,		/* key dead, no pages; to be destroyed */
	RDS_IB_MR_STATES
};

/**
 * struct rds_ib_mr_backend - a way to bring a key to life
 * @reg: start the registration of a mapped MR. On failure it is no longer
 *	running, though it may have run. May sleep.
 * @settle: wait until the device has finished it; NULL if @reg does. May sleep.
 * @max_remaps: destroy an MR after this many registrations; 0 for never
 */
struct rds_ib_mr_backend {
	int (*reg)(struct rds_ib_mr *mr);
	void (*settle)(struct rds_ib_mr *mr);
	unsigned int max_remaps;
};

extern const struct rds_ib_mr_backend rds_ib_frmr_backend;
extern const struct rds_ib_mr_backend rds_ib_fmr_backend;

struct rds_ib_mr {
	struct rds_ib_pool *pool;

	/* Under the pool's lock */
	struct list_head node;
	enum rds_ib_mr_state state;
	bool held;			/* from rds_ib_mr_get() to rds_ib_mr_put() */
	u64 release;			/* place in the order of releases; 0 is urgent */
	unsigned long released_at;

	/* Set before the registration, then the flusher's */
	struct ib_mr *ib;		/* NULL once destroyed */
	const struct rds_ib_mr_backend *backend;
	struct rds_ib_address addr;	/* to build a QP on, should one be needed */
	u32 start;			/* the addresses that its key covers */
	u32 end;
	unsigned int remaps;		/* registrations so far, on either backend */
	struct scatterlist *sg;		/* NULL unless its pages are mapped */
	struct mm_struct *mm;		/* held, if its pinned_vm counts them */
	unsigned int nr_pages;		/* changed under the pool's lock */
	struct ib_reg_wr reg;
	struct ib_send_wr invalidate;

	/* The backend's, until the registration has settled */
	struct list_head reg_node;
	u64 ticket;
	bool doubtful;			/* a work request on it failed or was flushed */

	/* ib_key.c */
	u32 key;
	struct rhash_head key_node;
	struct rcu_head rcu;

	/* ib_owner.c; set before the socket layer has the MR */
	refcount_t holds;		/* the socket layer's, a receive path's and ib_retry.c's */
	struct rds_ib_owner *owner;
	struct sock *sk;		/* the owner's */
	unsigned int owned_pages;

	/* ib_region.c; likewise */
	__be16 port;
	bool use_once;
	bool invalidate_on_use;

	/* ib_retry.c, under its lock */
	bool freed;			/* the socket layer has let go, while others held it */
	u32 kept_frame;
	unsigned long kept_at;
	struct rds_ib_retries *kept_for;	/* NULL unless a peer may retry a READ */
	struct list_head kept_node;
	struct list_head kept_pool_node;
};

struct rds_ib_mr *rds_ib_mr_register(struct rds_ib_device *dev, const struct rds_ib_address *addr,
				     const struct rds_ib_mr_backend *backend,
				     struct scatterlist *sg, unsigned int nr_pages,
				     u32 offset, u32 len);
void rds_ib_mr_sync(struct rds_ib_mr *mr, enum dma_data_direction dir);
bool rds_ib_mr_allows(const struct rds_ib_device *dev, u32 key, u64 addr, u32 len);
void rds_ib_mr_kill(struct list_head *mrs);
void rds_ib_mr_destroy(struct rds_ib_mr *mr);

#endif
