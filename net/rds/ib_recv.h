/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RECV_H
#define _RDS_IB_RECV_H

#include "ib_retry.h"
#include "ib_rq.h"

struct rds_ib_endpoint;

/* The receiving half of an endpoint */
struct rds_ib_rx {
	struct mutex lock;		/* guards refilling; taken before the send lock */
	bool open;			/* receives may be posted */
	bool full;			/* the peer is asked to pause */
	u32 frames_when_full;		/* that started messages all the same */
	u32 stock_depth;		/* of the queue, should the peer turn out to be stock */
	struct rds_ib_rq rq;
	struct delayed_work retry;
	struct delayed_work shrink;
	struct rds_ib_retries retries;	/* under a lock of its own */

	/* The completion handler's */
	bool deaf;			/* a frame was lost or bad, so the rest mean nothing */
	bool more_coming;		/* behind the message being delivered; senders read it */
	u32 frames;			/* that have come; the deadline and the watch read it */
	struct rds_ib_parser parser;
	struct rds_ib_inc *inc;		/* being reassembled */
	u64 peer_ack;
};

/* For receive completions, which could fill a workqueue while they wait for send completions */
extern struct workqueue_struct *rds_ib_recv_wq;

/* Have receives ever been posted, so that a frame may have come? */
static inline bool rds_ib_recv_has_opened(const struct rds_ib_rx *rx)
{
	return rx->rq.buffers;
}

/* The bytes of a congestion map from @offset to the end of their page */
static inline void *rds_ib_map_bytes(const struct rds_cong_map *map, u32 offset)
{
	return (void *)map->m_page_addrs[offset / PAGE_SIZE] + offset_in_page(offset);
}

u32 rds_ib_recv_chunks(const struct rds_ib_device *dev);
void rds_ib_recv_init(struct rds_ib_endpoint *ep);
int rds_ib_recv_alloc(struct rds_ib_endpoint *ep, struct ib_qp_cap *cap);
int rds_ib_recv_open(struct rds_ib_endpoint *ep);
void rds_ib_recv_close(struct rds_ib_endpoint *ep);
void rds_ib_recv_free(struct rds_ib_endpoint *ep);

#endif
