/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The rx layer: receive buffers, frames to messages, delivery, and the memory that
 * unread messages hold.
 */
#ifndef _RDS_IB_RX_H
#define _RDS_IB_RX_H

#include "../tx/ib_tx.h"

int rds_ib_rx_init(void);
void rds_ib_rx_stop_cong_maps(void);
void rds_ib_rx_exit(void);
s64 rds_ib_rx_unread_bytes(void);

/* The transport's operations */
int rds_ib_inc_copy_to_user(struct rds_incoming *core, struct iov_iter *to);
void rds_ib_inc_free(struct rds_incoming *core);

/* Tell whether a receive has only one SGE, so that a frame must land in one flat buffer. */
static inline bool rds_ib_rx_is_flat(const struct rds_ib_device *dev)
{
	return dev->caps.recv_sge == 1;
}

/* Return the chunks in the largest frame that this host takes in the fast format. */
static inline u32 rds_ib_rx_chunks(const struct rds_ib_device *dev)
{
	/* A flat buffer has 32 KiB, the most that the page allocator does not call costly. */
	return rds_ib_rx_is_flat(dev) ? SZ_32K / RDS_IB_CHUNK - 1 : dev->caps.recv_sge - 1;
}

/* The life of an endpoint's receiving half, in order */
struct rds_ib_rx *rds_ib_rx_alloc(struct rds_ib_endpoint *ep);
void rds_ib_rx_build(struct rds_ib_rx *rx, struct rds_ib_wr_range *ranges, struct ib_qp_cap *cap);
int rds_ib_rx_open(struct rds_ib_rx *rx);
bool rds_ib_rx_has_opened(const struct rds_ib_rx *rx);
void rds_ib_rx_close(struct rds_ib_rx *rx);
void rds_ib_rx_drained(struct rds_ib_rx *rx);
void rds_ib_rx_release(struct rds_ib_rx *rx);
void rds_ib_rx_free(struct rds_ib_rx *rx);

/* What debugfs and rds-info show of a receive queue */
struct rds_ib_rx_info {
	u32 posted;
	u32 wanted;
	u32 depth;
};

void rds_ib_rx_get_info(struct rds_ib_rx *rx, struct rds_ib_rx_info *info);

#endif
