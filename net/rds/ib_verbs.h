/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_VERBS_H
#define _RDS_IB_VERBS_H

#include <rdma/ib_verbs.h>

/*
 * Every post and every DMA mapping goes through these, which count and trace
 * it. Software devices forgive a missing unmap, so tests check the counts.
 * Context: Any, unless stated.
 */
int rds_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *first);
int rds_ib_post_mr_work(struct ib_qp *qp, const struct ib_send_wr *first);
int rds_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *first);

int rds_ib_map_page(struct ib_device *device, struct page *page, u32 offset, u32 len,
		    enum dma_data_direction dir, u64 *addr);
void rds_ib_unmap_page(struct ib_device *device, u64 addr, u32 len, enum dma_data_direction dir);
int rds_ib_map_sg(struct ib_device *device, struct scatterlist *sg, int nents,
		  enum dma_data_direction dir);
void rds_ib_unmap_sg(struct ib_device *device, struct scatterlist *sg, int nents,
		     enum dma_data_direction dir);

/**
 * struct rds_ib_cursor - a position in a DMA-mapped scatterlist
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

struct rdma_cm_id;

void rds_ib_destroy_id(struct rdma_cm_id *id);

#endif
