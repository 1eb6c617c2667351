/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The device layer: the table of devices, what each can do, DMA, CQs, and the
 * loopback QP on which work that belongs to no connection runs.
 */
#ifndef _RDS_IB_DEV_H
#define _RDS_IB_DEV_H

#include <linux/irq_work.h>
#include <linux/kref.h>
#include <linux/percpu-refcount.h>
#include <rdma/ib_verbs.h>

#include "../base/ib_base.h"
#include "../proto/ib_proto.h"

/* A frame needs two SGEs for its header, which may straddle pages, and one for each chunk. */
#define RDS_IB_MAX_SGE		(2 + RDS_IB_MAX_CHUNKS)
/* A QP has this many MRs for READs to land in, unless it has RDS_IB_CAP_SCATTER_READ. */
#define RDS_IB_READ_MRS		16
/* A device with fewer MRs is not used. The pools keep up to half as many as spares. */
#define RDS_IB_LEAST_MRS	2048U
/* What every key needs is split into shards, and a CPU uses its own. Beyond this, CPUs share. */
#define RDS_IB_MAX_SHARDS	16U

static inline u32 rds_ib_nr_shards(void)
{
	return min(nr_cpu_ids, RDS_IB_MAX_SHARDS);
}

/* Return the shard of the calling CPU. Any other would be slower, but still right. */
static inline u32 rds_ib_my_shard(void)
{
	return raw_smp_processor_id() % RDS_IB_MAX_SHARDS;
}

/* Which device has which of these is in the one table of ib_caps.c. */
enum rds_ib_feature {
	/* A send completion proves that the peer has the data, and has all that came before. */
	RDS_IB_CAP_END_TO_END		= BIT(0),
	/* A READ can land in any local buffers, with no MR of its own. */
	RDS_IB_CAP_SCATTER_READ		= BIT(1),
	/* A QP can be connected to itself without the CM. */
	RDS_IB_CAP_SELF_CONNECT		= BIT(2),
	/* A SEND that finds no receive is retried, which stock's format relies on. */
	RDS_IB_CAP_RNR_RETRY		= BIT(3),
	/* The device gives up on a silent peer within seconds, where TCP would take minutes. */
	RDS_IB_CAP_RETRY_LIMIT		= BIT(4),

	/* The device and the CPU see each other's writes only after a DMA sync. */
	RDS_IB_QUIRK_NEEDS_SYNCS	= BIT(6),
	/* Such a sync can be a copy from or to a bounce buffer. */
	RDS_IB_QUIRK_BOUNCES		= BIT(7),

	/* The driver refuses LOCAL_INV, so a key dies only with its MR. */
	RDS_IB_QUIRK_NO_LOCAL_INV	= BIT(8),
	/* The driver drops a fence from a WRITE. */
	RDS_IB_QUIRK_NO_WRITE_FENCE	= BIT(9),
	/* The driver advertises atomics, but takes none from the kernel. A peer's still work. */
	RDS_IB_QUIRK_POSTS_NO_ATOMICS	= BIT(10),
	/* The access error event also stands for errors of our own requests, such as a timeout. */
	RDS_IB_QUIRK_VAGUE_ACCESS_EVENT	= BIT(11),
	/* An error is reported for the first request that has had no completion. */
	RDS_IB_QUIRK_BLAMES_OLDEST	= BIT(12),
	/* Once a graceful close has begun, the QP is flushed only when the peer answers. */
	RDS_IB_QUIRK_CLOSE_BLOCKS_FLUSH	= BIT(13),
	/* Posting a REG_MR can destroy the MR's page list. */
	RDS_IB_QUIRK_REG_SPOILS_PAGES	= BIT(14),

	/* The rest are faults of software devices. */

	/* The CPU does the device's work, so one post fewer is worth waiting for a timer. */
	RDS_IB_QUIRK_COSTLY_POSTS	= BIT(16),
	/* Packet handlers can still use a failed QP while it is destroyed. */
	RDS_IB_QUIRK_LATE_PACKETS	= BIT(17),
	/* The retry of a fenced request waits for later READs too, and so for ever. */
	RDS_IB_QUIRK_FENCE_BLOCKS_RETRY	= BIT(18),
	/* Each post puts off a retransmission that is due. */
	RDS_IB_QUIRK_POST_DELAYS_RETRY	= BIT(19),
	/* The access error event comes before the NAK is sent, and a teardown would cut it off. */
	RDS_IB_QUIRK_EVENT_BEFORE_NAK	= BIT(20),
	/* rdma_connect() blocks until TCP has connected or given up. */
	RDS_IB_QUIRK_CONNECT_BLOCKS	= BIT(21),
	/* A listener closes if a connection to it ends before it was accepted. */
	RDS_IB_QUIRK_FRAGILE_LISTENER	= BIT(22),
	/* A REG_MR on an idle send queue can wait behind the response to the peer's READ. */
	RDS_IB_QUIRK_REG_NEEDS_PEER	= BIT(23),
	/* A request whose TCP connection has broken fails with IB_WC_LOC_QP_OP_ERR. */
	RDS_IB_QUIRK_FLUSH_AS_OP_ERROR	= BIT(24),
	/* TCP keeps an unsignalled WRITE's pages, and a signalled WRITE can overtake a READ. */
	RDS_IB_QUIRK_LENDS_PAGES	= BIT(25),
	/* A CQ's handler is called from a thread. */
	RDS_IB_QUIRK_NO_INTERRUPTS	= BIT(26),
};

/* What the device can do, cut down to what this transport can use */
struct rds_ib_caps {
	u32 features;		/* enum rds_ib_feature */
	u32 send_sge;
	u32 read_sge;
	u32 recv_sge;
	u32 queue;		/* work requests in one queue, the drain marker apart */
	u32 page_size;		/* of an MR's pages, at most PAGE_SIZE */
	u32 mr_pages;		/* how many of those an MR can have */
	u8 reads_in;		/* READs and atomics at once, from a peer */
	u8 reads_out;		/* and to it */
};

/* An address of this host or of a peer: IPv4 ones mapped, link-local ones with their interface */
struct rds_ib_address {
	struct in6_addr ip;
	u32 scope;
};

struct rds_ib_loopback_qp;

/**
 * struct rds_ib_loopback - one shard's QP to its own device; ib_loopback.c owns it
 * @dev: the device
 * @lock: guards the rest, and is held while rds_ib_loopback_run() waits
 * @qp: NULL before the first use, and when it could not be rebuilt
 * @addr: an address of the device, to build QPs on
 * @missing: the device has failed to make this QP
 * @retry_delay: jiffies until @retry tries again
 * @retry: makes a QP while one is missing
 * @watchdog: ends a QP on which a request from rds_ib_loopback_post() is overdue
 */
struct rds_ib_loopback {
	struct rds_ib_device *dev;
	struct mutex lock;	/* see above */
	struct rds_ib_loopback_qp __rcu *qp;
	struct rds_ib_address addr;
	bool missing;
	unsigned long retry_delay;
	struct delayed_work retry;
	struct delayed_work watchdog;
} ____cacheline_aligned;

/**
 * struct rds_ib_device - what the transport keeps for one RDMA device
 * @ib: the device
 * @pd: the one protection domain, so that every key works on every QP
 * @caps: what the transport may ask of it
 * @id: index in the table of devices
 * @gbps: the speed of its fastest port
 * @port_events: keeps @gbps current
 * @missing_loopbacks: how many of @loopbacks are missing
 * @users: holders of @ib and @pd, whom the removal waits for
 * @unused: completed when the last of them has gone
 * @closing_cqs: CQs that wait for a grace period, and which the removal waits for too
 * @kref: holders of this structure's memory, who may outlast the removal
 * @rcu: the table is read under RCU
 * @loopbacks: its own QPs
 * @priv: the memory layer's part
 */
struct rds_ib_device {
	struct ib_device *ib;
	struct ib_pd *pd;
	struct rds_ib_caps caps;
	u32 id;
	u32 gbps;
	struct ib_event_handler port_events;
	atomic_t missing_loopbacks;
	struct percpu_ref users;
	struct completion unused;
	atomic_t closing_cqs;
	struct kref kref;
	struct rcu_head rcu;
	struct rds_ib_loopback loopbacks[RDS_IB_MAX_SHARDS];
	u8 priv[] ____cacheline_aligned;
};

/**
 * struct rds_ib_device_ops - how the upper layers learn of devices; each call may sleep
 * @priv_size: the size of a device's @priv, which starts out zeroed
 * @add: set up @priv. Nobody can find the device yet.
 * @stop: make all users let go. No new ones get in.
 * @remove: free what is left on the device, which has no users any more
 */
struct rds_ib_device_ops {
	size_t priv_size;
	void (*add)(struct rds_ib_device *dev);
	void (*stop)(struct rds_ib_device *dev);
	void (*remove)(struct rds_ib_device *dev);
};

static inline bool rds_ib_device_has(const struct rds_ib_device *dev, enum rds_ib_feature feature)
{
	return dev->caps.features & feature;
}

/* Return by how much to multiply a queue that is long enough for 25 Gb/s: from 1 to 16. */
static inline u32 rds_ib_device_speed_factor(const struct rds_ib_device *dev)
{
	return clamp(READ_ONCE(dev->gbps) / 25, 1U, 16U);
}

/* Become a user of a device that is held by RCU or by its kref, unless it is being removed. */
static inline bool rds_ib_device_tryget(struct rds_ib_device *dev)
{
	return percpu_ref_tryget_live(&dev->users);
}

/* Stop being a user. Without its kref, @dev may be gone on return. */
static inline void rds_ib_device_put(struct rds_ib_device *dev)
{
	percpu_ref_put(&dev->users);
}

static inline bool rds_ib_device_is_dying(struct rds_ib_device *dev)
{
	return percpu_ref_is_dying(&dev->users);
}

int rds_ib_devices_init(const struct rds_ib_device_ops *ops);
void rds_ib_devices_exit(void);
struct rds_ib_device *rds_ib_device_get_by_address(const struct rds_ib_address *addr);
struct rds_ib_device *rds_ib_device_get_by_ib(struct ib_device *ib);
void rds_ib_device_put_memory(struct rds_ib_device *dev);
struct rds_ib_device *rds_ib_device_next(struct rds_ib_device *prev);
u32 rds_ib_device_features(struct ib_device *ib);

/* The loop holds the kref of each device in turn, so it must not be left early. */
#define rds_ib_for_each_device(dev) \
	for (dev = rds_ib_device_next(NULL); dev; dev = rds_ib_device_next(dev))

void rds_ib_address_to_sockaddr(const struct rds_ib_address *addr, u16 port,
				struct sockaddr_storage *storage);
struct in6_addr rds_ib_address_ip(const struct sockaddr_storage *storage);

/* CQs */

/* The ranges into which a CQ's wr_ids are divided */
enum rds_ib_wr_kind {
	RDS_IB_WR_SEND,
	RDS_IB_WR_RECV,
	RDS_IB_WR_MR,
	RDS_IB_WR_KINDS
};

/* The indices in the range for MRs. Only the last request of a chain is signalled. */
enum {
	RDS_IB_MR_INNER,
	RDS_IB_MR_LAST,
	RDS_IB_MR_IDS
};

/**
 * struct rds_ib_wr_range - the wr_ids of one kind of work request
 * @count: how many there are
 * @done: is called in softirq for completions of this kind that follow each other in the
 *	CQ. Calls for one CQ never overlap.
 * @context: is passed to @done
 */
struct rds_ib_wr_range {
	u32 count;
	void (*done)(void *context, struct ib_wc *wcs, u32 count);
	void *context;
};

#define RDS_IB_POLL_BATCH	16

/* ib_cq.c owns all of this. */
struct rds_ib_cq {
	struct ib_cq *ib;
	struct rds_ib_device *dev;
	u32 qp_num;
	u32 vector;
	bool destroyed;
	struct irq_work interrupt;	/* for RDS_IB_QUIRK_NO_INTERRUPTS */
	struct rcu_work free_work;
	struct rds_ib_wr_range ranges[RDS_IB_WR_KINDS];
	struct ib_cqe *first[RDS_IB_WR_KINDS];
	struct ib_wc wcs[RDS_IB_POLL_BATCH];
	u32 nr_ids;
	struct ib_cqe ids[];
};

/* Return what to put into the wr_cqe of a work request. */
static inline struct ib_cqe *rds_ib_cq_id(struct rds_ib_cq *cq, enum rds_ib_wr_kind kind, u32 index)
{
	return cq->first[kind] + index;
}

/* Return the index, within its range, of the wr_id of a completion that @done has been given. */
static inline u32 rds_ib_wc_index(const struct ib_wc *wc)
{
	return wc->wr_id;
}

u32 rds_ib_device_vectors(const struct rds_ib_device *dev);
struct rds_ib_cq *rds_ib_cq_create(struct rds_ib_device *dev, u32 depth, u32 spread,
				   const struct rds_ib_wr_range ranges[RDS_IB_WR_KINDS]);
void rds_ib_cq_set_qp(struct rds_ib_cq *cq, const struct ib_qp *qp);
void rds_ib_cq_destroy(struct rds_ib_cq *cq);
void rds_ib_cq_label_chain(struct rds_ib_cq *cq, struct ib_send_wr *first);

/* Posting and DMA. These count each post and mapping, and work in any context. */

int rds_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *first);
int rds_ib_post_mr_work(struct ib_qp *qp, const struct ib_send_wr *first);
int rds_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *first);
int rds_ib_map_page(struct ib_device *device, struct page *page, u32 offset, u32 len,
		    enum dma_data_direction dir, u64 *addr);
void rds_ib_unmap_page(struct ib_device *device, u64 addr, u32 len, enum dma_data_direction dir);
int rds_ib_map_sg(struct ib_device *device, struct scatterlist *sg, int nents,
		  enum dma_data_direction dir, unsigned long attrs);
void rds_ib_unmap_sg(struct ib_device *device, struct scatterlist *sg, int nents,
		     enum dma_data_direction dir, unsigned long attrs);

/* These sleep. */
bool rds_ib_fail_qp(struct ib_qp *qp);
void rds_ib_destroy_id(struct rdma_cm_id *id);

/**
 * struct rds_ib_cursor - a position in a DMA-mapped scatterlist, which is one array
 * @sg: the current segment
 * @offset: bytes of it already passed
 * @left: bytes from here to the end of the list
 */
struct rds_ib_cursor {
	struct scatterlist *sg;
	u32 offset;
	u32 left;
};

void rds_ib_cursor_skip(struct rds_ib_cursor *cursor, u32 len);
u32 rds_ib_cursor_reach(const struct rds_ib_cursor *cursor, u32 max_sge);
u32 rds_ib_cursor_take(struct rds_ib_cursor *cursor, u32 len, u32 lkey, struct ib_sge *sge);
u32 rds_ib_map_mr(const struct rds_ib_device *dev, struct ib_mr *mr,
		  const struct rds_ib_cursor *from, u32 len);

/* The loopback QPs */

/**
 * struct rds_ib_loopback_req - a chain on the loopback QP that nobody sleeps for
 * @node: in the QP's list of posted chains
 * @posted_at: jiffies when it was posted
 * @length: its work requests
 * @done: gets 0 or an errno, usually in softirq, and must not sleep. No spinlock is
 *	held, but the loopback lock and a pool's flush lock may be.
 */
struct rds_ib_loopback_req {
	struct list_head node;
	unsigned long posted_at;
	u32 length;
	void (*done)(struct rds_ib_loopback_req *req, int err);
};

/* Return the longest chain that the loopback QP takes. */
static inline u32 rds_ib_loopback_depth(const struct rds_ib_device *dev)
{
	return min(64U, dev->caps.queue / 2);
}

/* Without its loopback QPs, a device's connections post all REG_MRs, and keys die with MRs. */
static inline bool rds_ib_loopback_is_missing(const struct rds_ib_device *dev)
{
	return atomic_read(&dev->missing_loopbacks);
}

int rds_ib_loopback_prepare(struct rds_ib_loopback *loop, const struct rds_ib_address *addr);
int rds_ib_loopback_run(struct rds_ib_loopback *loop, struct ib_send_wr *first);
int rds_ib_loopback_post(struct rds_ib_loopback *loop, struct ib_send_wr *first,
			 struct rds_ib_loopback_req *req);
void rds_ib_loopback_settle(struct rds_ib_loopback *loop);
int rds_ib_loopback_run_once(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			     struct ib_send_wr *first);

#endif
