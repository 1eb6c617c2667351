/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The memory layer's only door.
 *
 * Each device has two pools of MRs: the 8K pool for regions of up to 8 KiB, and the 1M
 * pool for larger ones. A pool lends its MRs in batches to its shards, one for each CPU.
 * An MR moves between its shard's lists as its key is issued, released and killed, and the
 * shard's flush worker kills released keys in batches. A backend brings a key to life, and
 * is reached only through struct rds_ib_mr_ops.
 * docs/memory-registration.md has the promises on keys, and a diagram of the states.
 */
#ifndef _RDS_IB_MR_H
#define _RDS_IB_MR_H

#include "../dev/ib_dev.h"

struct rds_ib_mr;

/* An MR is always on the list of its state: its shard's, or for the last two its pool's. */
enum rds_ib_mr_state {
	RDS_IB_MR_READY,	/* key dead, no pages; the shard hands it out next */
	RDS_IB_MR_USED,		/* key alive, or about to be */
	RDS_IB_MR_FREE,		/* freed by its holder; key alive until the next flush */
	RDS_IB_MR_DYING,	/* being invalidated by the holder of the flush lock */
	RDS_IB_MR_DYING_ALONE,	/* being invalidated for a held message, with no flush */
	RDS_IB_MR_REVOKED,	/* key dead, no pages, but the socket layer still holds it */
	RDS_IB_MR_SPENT,	/* key dead, no pages; goes back to the pool */
	RDS_IB_MR_CLEAN,	/* key dead, no pages; lent again first in, first out */
	RDS_IB_MR_DROP,		/* key dead, no pages; to be destroyed */
	RDS_IB_MR_STATES
};

#define RDS_IB_SHARD_STATES	RDS_IB_MR_CLEAN

enum rds_ib_pool_id {
	RDS_IB_POOL_8K,
	RDS_IB_POOL_1M,
	RDS_IB_POOLS
};

/* The MRs that a pool has lent to one CPU, or to a few. ib_shard.c owns all but @retained. */
struct rds_ib_shard {
	struct rds_ib_pool *pool;
	u32 index;

	spinlock_t lock;		/* guards this group; taken with BHs off */
	struct list_head lists[RDS_IB_SHARD_STATES];
	u32 counts[RDS_IB_SHARD_STATES];
	unsigned long pinned;		/* pages of all MRs */
	unsigned long stale;		/* pages of the free and dying ones */
	u64 releases;			/* how many there have been */
	unsigned long flush_at;		/* when @flush_work is due, if it is pending */
	bool closed;			/* the device is gone */

	struct mutex flush_lock;	/* held to kill a batch */
	struct delayed_work flush_work;

	struct {			/* ib_retain.c owns this, under its lock for @index */
		struct list_head mrs;	/* in the order of their last use */
		u32 keys;
		unsigned long pages;
		unsigned long oldest_at;
	} retained;
} ____cacheline_aligned;

/* ib_pool.c owns all of this but @shards. */
struct rds_ib_pool {
	struct rds_ib_device *dev;
	enum rds_ib_pool_id id;
	u32 limit;			/* of lent MRs, and so of regions */
	u32 max_pages;			/* of one MR, in the device's page size */
	u32 max_pinned;			/* the same in the host's pages */
	u32 spares;			/* clean MRs that are kept, besides the lent ones */
	wait_queue_head_t wait;		/* for room at the limit, or for a key to die */

	spinlock_t lock ____cacheline_aligned;	/* guards this group; taken in process context */
	struct list_head clean;
	struct list_head drop;
	u32 nr_clean;
	u32 nr_drop;
	u32 lent;
	u32 total;			/* the sum of those three */
	u32 unneeded;			/* fewest clean MRs since the last trim */
	bool active;			/* MRs were lent since the last trim */
	bool closed;			/* the device is gone */

	struct mutex drop_lock;		/* held to destroy a dropped MR */
	struct work_struct drop_work;
	struct work_struct refill_work;
	struct delayed_work trim_work;

	struct rds_ib_shard shards[RDS_IB_MAX_SHARDS];
};

/* What debugfs shows of a pool and its shards */
struct rds_ib_pool_info {
	u32 total;
	u32 counts[RDS_IB_MR_STATES];
	unsigned long pinned;
	unsigned long stale;
};

void rds_ib_pool_get_info(struct rds_ib_pool *pool, struct rds_ib_pool_info *info);

/**
 * struct rds_ib_mr_ops - a backend: one way to bring a key to life
 * @reg: start the registration of a mapped MR. On failure it is no longer running,
 *	though it may have run. May sleep.
 * @is_done: tell whether the device has finished the registration. Does not sleep.
 * @wait: sleep until it has. A device without a loopback QP may have no QP to do it on. This
 *	then returns early, and with @abandon it has seen that the registration never runs.
 * @replay: redo a queued registration whose QP has failed. May sleep,
 *	and pause as often as *@pauses allows. NULL if @reg queues nothing.
 */
struct rds_ib_mr_ops {
	int (*reg)(struct rds_ib_mr *mr);
	bool (*is_done)(const struct rds_ib_mr *mr);
	void (*wait)(struct rds_ib_mr *mr, bool abandon);
	void (*replay)(struct rds_ib_mr *mr, int *pauses);
};

int rds_ib_mr_init(void);
void rds_ib_mr_exit(void);
void rds_ib_mr_add_device(struct rds_ib_device *dev);
void rds_ib_mr_remove_device(struct rds_ib_device *dev);

/* Regions */

/**
 * struct rds_ib_region_req - a program's request for a key
 * @rs: its socket, which is bound
 * @sg: a kmalloc array of whole pinned pages, which passes to the MR on success
 * @nr_pages: its length
 * @offset: of the region's first byte in the first page
 * @len: of the region
 * @flags: RDS_RDMA_USE_ONCE and RDS_RDMA_INVALIDATE
 * @dev: the device of the key's message, of which the caller is a user; or NULL
 * @needs_paging: the memory cannot be pinned, and there is no @sg
 * @with_message: the request came with a message, as RDS_CMSG_RDMA_MAP
 */
struct rds_ib_region_req {
	struct rds_sock *rs;
	struct scatterlist *sg;
	u32 nr_pages;
	u32 offset;
	u32 len;
	u32 flags;
	struct rds_ib_device *dev;
	bool needs_paging;
	bool with_message;
};

/**
 * struct rds_ib_retained - the keys that one QP's stock peer may still need for a READ
 * @shards: the keys, by the index of their MRs' shards. ib_retain.c has a lock for each index.
 * @shards.node: in the list of those that have keys
 * @shards.mrs: their MRs, each held, in the order of their last use
 * @shards.oldest_frame: the frame that has used the first
 * @expiry: releases them as their time runs out
 */
struct rds_ib_retained {
	struct rds_ib_retained_list {
		struct list_head node;
		struct list_head mrs;
		u32 oldest_frame;
	} shards[RDS_IB_MAX_SHARDS];
	struct delayed_work expiry;
};

/**
 * struct rds_ib_key_use - where the news of a peer's operation on one of our keys has arrived
 * @local: the connection's local address
 * @retained: for a stock peer, its QP's keys; otherwise NULL
 * @frame: how many frames that QP has brought
 * @has_notices: the peer has said which bytes it wrote, should they need a sync
 * @waiter: is woken when the message may be delivered, if it has to wait
 */
struct rds_ib_key_use {
	const struct in6_addr *local;
	struct rds_ib_retained *retained;
	u32 frame;
	bool has_notices;
	struct rds_ib_waiter *waiter;
};

/* There has been a registration. Until then no message has a region. */
extern bool rds_ib_regions_in_use;

struct rds_ib_mr *rds_ib_region_register(const struct rds_ib_region_req *req, u32 *key);
bool rds_ib_region_is_queued(const struct rds_ib_mr *mr);
void rds_ib_region_post(struct rds_ib_mr *mr);
void rds_ib_region_revoke(void *handle, bool at_once);
bool rds_ib_region_note_use(struct rds_header *hdr, const struct rds_ib_key_use *use);
bool rds_ib_region_allows(const struct rds_ib_device *dev, const struct rds_ib_query *query);
void rds_ib_region_sync(const struct rds_ib_device *dev, const struct rds_ib_query *part,
			enum dma_data_direction dir);
void rds_ib_sync_mr(void *handle, int direction);
void rds_ib_free_mr(void *handle, int invalidate);
void rds_ib_flush_mrs(void);
void rds_ib_retained_init(struct rds_ib_retained *retained);
void rds_ib_retained_exit(struct rds_ib_retained *retained);

/* The registration barrier, which keeps a message from overtaking the REG_MR of a key in it */

/**
 * struct rds_ib_reg_queue - one shard's pipelined registrations, in order
 * @loop: the shard's loopback
 * @lock: guards the lists and all changes; taken with BHs off
 * @queued: the MRs that are not yet in a batch
 * @posted: the batches that are with the device, or wait for a replay
 * @waiters: are told when their registrations are over
 * @oldest: no outstanding registration has a lower number; S64_MAX if there is none
 * @sleepers: those who wait for one MR
 * @work: replays, and does what the loopback QP could not take or no connection has claimed
 */
struct rds_ib_reg_queue {
	struct rds_ib_loopback *loop;
	spinlock_t lock;	/* see above */
	struct list_head queued;
	struct list_head posted;
	struct list_head waiters;
	atomic64_t oldest;
	wait_queue_head_t sleepers;
	struct delayed_work work;
} ____cacheline_aligned;

/**
 * struct rds_ib_reg_batch - registrations that are posted as one chain
 * @queue: where they come from
 * @node: in its list of posted batches
 * @mrs: their MRs, in order
 * @count: how many; 0 if the batch is not in use
 * @first: the first one's number
 * @failed: the loopback QP has failed, and the queue's worker must replay them
 * @refused: a request of the chain has failed, and was not merely flushed
 * @head: the chain
 * @tail: its last request
 */
struct rds_ib_reg_batch {
	struct rds_ib_reg_queue *queue;
	struct list_head node;
	struct list_head mrs;
	u32 count;
	u64 first;
	bool failed;
	bool refused;
	struct ib_send_wr *head;
	struct ib_send_wr *tail;
};

/**
 * struct rds_ib_sender - a connection's sending half, as the memory layer knows it
 * @waiter: is woken when registration @reg_seq and those before it are over in @queue
 * @queue: NULL unless it waits; under that queue's lock
 * @reg_seq: see @waiter
 * @node: in its device's list while it is live; starts out empty
 * @work: makes it push
 */
struct rds_ib_sender {
	struct rds_ib_waiter waiter;
	struct rds_ib_reg_queue *queue;
	u64 reg_seq;
	struct list_head node;
	struct work_struct *work;
};

/**
 * struct rds_ib_atomics - what is known of a device's atomics; ib_atomics.c owns it
 * @access_verdict: 0 if a key may allow atomics, -EAGAIN if that is unknown; needs no lock
 * @lock: guards the rest; taken with BHs off
 * @working: a bit for each opcode that has given right results; also read without the lock
 * @untried: a bit for each that is advertised, and has neither passed nor failed
 * @trying: @work is pending or running, and nothing else changes @untried or @addr
 * @has_tried: it has run before
 * @tried_at: jiffies when it last did
 * @addr: an address of the device, for its QPs
 * @work: makes the trials
 */
struct rds_ib_atomics {
	int access_verdict;
	spinlock_t lock;	/* see above */
	u32 working;
	u32 untried;
	bool trying;
	bool has_tried;
	unsigned long tried_at;
	struct rds_ib_address addr;
	struct work_struct work;
};

/**
 * struct rds_ib_mr_device - the memory layer's part of a device
 * @issued: the number of the last pipelined registration
 * @regs: those that are not over yet
 * @pools: its MRs
 * @atomics: what is known of them
 * @senders_lock: guards @senders; taken with BHs off
 * @senders: all live senders on the device
 */
struct rds_ib_mr_device {
	atomic64_t issued;
	struct rds_ib_reg_queue regs[RDS_IB_MAX_SHARDS];
	struct rds_ib_pool pools[RDS_IB_POOLS];
	struct rds_ib_atomics atomics;
	spinlock_t senders_lock;	/* see above */
	struct list_head senders;
};

static inline struct rds_ib_mr_device *rds_ib_mr_device(struct rds_ib_device *dev)
{
	return (struct rds_ib_mr_device *)dev->priv;
}

static inline struct rds_ib_pool *rds_ib_pool(struct rds_ib_device *dev, enum rds_ib_pool_id id)
{
	return &rds_ib_mr_device(dev)->pools[id];
}

/* Return the registration that a message queued now on @dev must wait for. Context: Any. */
static inline u64 rds_ib_reg_issued(struct rds_ib_device *dev)
{
	/* Pairs with rds_ib_reg_enqueue(), so that a later look at a queue finds that one. */
	return atomic64_read_acquire(&rds_ib_mr_device(dev)->issued);
}

bool rds_ib_reg_claim(struct rds_ib_device *dev, struct rds_ib_reg_batch *batch, u32 most);
struct rds_ib_reg_queue *rds_ib_reg_complete(struct rds_ib_reg_batch *batch);
void rds_ib_reg_wake(struct rds_ib_reg_queue *queue);
void rds_ib_reg_replay(struct rds_ib_reg_batch *batch);
u64 rds_ib_reg_await(struct rds_ib_device *dev, struct rds_ib_sender *sender, u64 reg_seq,
		     const struct rds_ib_reg_batch *own);
void rds_ib_senders_add(struct rds_ib_device *dev, struct rds_ib_sender *sender);
void rds_ib_senders_remove(struct rds_ib_device *dev, struct rds_ib_sender *sender);
int rds_ib_atomics_check(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			 enum ib_wr_opcode opcode);

#endif
