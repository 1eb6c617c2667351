// SPDX-License-Identifier: GPL-2.0
/*
 * Posting and DMA mapping, cutting a mapped scatterlist into SGEs, and ending a CM id.
 *
 * Software devices forgive a missing unmap, so every mapping is counted here, and the
 * tests compare the counts.
 */
#include "ib_dev_priv.h"

/* A program's buffers can be mapped many times at once, which is no fault of the transport's. */
#define MAY_OVERLAP	DMA_ATTR_DEBUGGING_IGNORE_CACHELINES

int rds_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *first)
{
	if (rds_ib_should_fail(RDS_IB_FAULT_POST))
		return -ENOMEM;
	for (const struct ib_send_wr *wr = first; wr; wr = wr->next) {
		trace_rds_ib_post_send(qp, wr);
		rds_ib_count(work_requests);
	}
	rds_ib_count(posts);
	return ib_post_send(qp, first, NULL);
}

/* Move a QP to the error state. If the driver refuses, the QP cannot be drained, only destroyed. */
bool rds_ib_fail_qp(struct ib_qp *qp)
{
	return !ib_modify_qp(qp, &(struct ib_qp_attr){ .qp_state = IB_QPS_ERR }, IB_QP_STATE);
}

/* Only rxe, in any guise, fails a QP without sleeping. */
static bool rds_ib_flush_sleeps(const struct ib_qp *qp)
{
	return strcmp(qp->device->node_desc, "rxe");
}

/* Tell whether a test wants @qp to fail, and only a caller that may sleep can do that. */
bool rds_ib_inject_flush_must_sleep(const struct ib_qp *qp)
{
	return rds_ib_fault_is_armed(RDS_IB_FAULT_FLUSH) && rds_ib_flush_sleeps(qp);
}

/* Fail a QP if a test has asked for that. */
void rds_ib_inject_flush(struct ib_qp *qp, bool may_sleep)
{
	if (rds_ib_fault_is_armed(RDS_IB_FAULT_FLUSH) && (may_sleep || !rds_ib_flush_sleeps(qp)) &&
	    rds_ib_should_fail(RDS_IB_FAULT_FLUSH))
		rds_ib_fail_qp(qp);
}

/* Post a chain that starts with REG_MRs. */
int rds_ib_post_mr_work(struct ib_qp *qp, const struct ib_send_wr *first)
{
	int ret;

	rds_ib_inject_flush(qp, false);
	ret = rds_ib_post_send(qp, first);
	rds_ib_inject_flush(qp, false);
	return ret;
}

int rds_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *first)
{
	if (rds_ib_should_fail(RDS_IB_FAULT_POST))
		return -ENOMEM;
	for (const struct ib_recv_wr *wr = first; wr; wr = wr->next) {
		trace_rds_ib_post_recv(qp, wr);
		rds_ib_count(work_requests);
	}
	rds_ib_count(posts);
	return ib_post_recv(qp, first, NULL);
}

int rds_ib_map_page(struct ib_device *device, struct page *page, u32 offset, u32 len,
		    enum dma_data_direction dir, u64 *addr)
{
	if (rds_ib_should_fail(RDS_IB_FAULT_MAP))
		return -ENOMEM;
	*addr = ib_dma_map_page(device, page, offset, len, dir);
	if (ib_dma_mapping_error(device, *addr))
		return -ENOMEM;
	rds_ib_count(dma_maps);
	return 0;
}

/* The CPU has had what it needs by a sync. Another could overwrite bytes that it is reading. */
void rds_ib_unmap_page(struct ib_device *device, u64 addr, u32 len, enum dma_data_direction dir)
{
	if (!ib_uses_virt_dma(device))
		dma_unmap_page_attrs(device->dma_device, addr, len, dir, DMA_ATTR_SKIP_CPU_SYNC);
	rds_ib_count(dma_unmaps);
}

/* Return the number of DMA segments, or 0 on failure. */
int rds_ib_map_sg(struct ib_device *device, struct scatterlist *sg, int nents,
		  enum dma_data_direction dir, unsigned long attrs)
{
	int segments;

	if (rds_ib_should_fail(RDS_IB_FAULT_MAP))
		return 0;
	segments = ib_dma_map_sg_attrs(device, sg, nents, dir, attrs | MAY_OVERLAP);
	if (segments)
		rds_ib_count(dma_maps);
	return segments;
}

void rds_ib_unmap_sg(struct ib_device *device, struct scatterlist *sg, int nents,
		     enum dma_data_direction dir, unsigned long attrs)
{
	ib_dma_unmap_sg_attrs(device, sg, nents, dir, attrs | MAY_OVERLAP);
	rds_ib_count(dma_unmaps);
}

/* Move on by @len bytes, of which there must be enough. */
void rds_ib_cursor_skip(struct rds_ib_cursor *cursor, u32 len)
{
	cursor->left -= len;
	cursor->offset += len;
	while (cursor->left && cursor->offset >= sg_dma_len(cursor->sg)) {
		cursor->offset -= sg_dma_len(cursor->sg);
		cursor->sg++;
	}
}

/* Return how many bytes from here fit into @max_sge SGEs. */
u32 rds_ib_cursor_reach(const struct rds_ib_cursor *cursor, u32 max_sge)
{
	struct scatterlist *sg = cursor->sg;
	u32 end = cursor->offset + cursor->left, reach = 0;

	for (; max_sge-- && reach < end; sg++)
		reach += sg_dma_len(sg);
	return reach ? min(reach, end) - cursor->offset : 0;
}

/* Describe the next @len bytes in @sge and move past them. Return the SGEs used. */
u32 rds_ib_cursor_take(struct rds_ib_cursor *cursor, u32 len, u32 lkey, struct ib_sge *sge)
{
	struct scatterlist *sg = cursor->sg;
	u32 offset = cursor->offset, used;

	cursor->left -= len;
	for (used = 0; len; used++) {
		u32 part = min(len, sg_dma_len(sg) - offset);

		sge[used] = (struct ib_sge){ sg_dma_address(sg) + offset, part, lkey };
		len -= part;
		offset += part;
		if (offset == sg_dma_len(sg)) {
			offset = 0;
			sg++;
		}
	}
	cursor->sg = sg;
	cursor->offset = offset;
	return used;
}

/**
 * rds_ib_map_mr - give an MR bytes of a mapped scatterlist, for its next REG_MR
 * @dev: its device
 * @mr: the MR
 * @from: the first byte
 * @len: how many; not 0, and no more than @mr has pages for
 *
 * Some drivers ignore the sg_offset of ib_map_mr_sg(), and some a length that is changed
 * afterwards. So the list itself is cut down to these bytes for the time of that call.
 *
 * Context: Process, as hns may sleep; on iWARP any. The caller has the list to itself.
 * Return: the MR's length, which is less than @len if the list has a gap; or 0.
 */
u32 rds_ib_map_mr(const struct rds_ib_device *dev, struct ib_mr *mr,
		  const struct rds_ib_cursor *from, u32 len)
{
	struct scatterlist *first = from->sg, *last = first;
	u32 end = from->offset + len, beyond;
	int segments = 1, ret;

	for (; end > sg_dma_len(last); last++, segments++)
		end -= sg_dma_len(last);
	beyond = sg_dma_len(last) - end;
	sg_dma_len(last) -= beyond;
	sg_dma_len(first) -= from->offset;
	sg_dma_address(first) += from->offset;
	ret = ib_map_mr_sg(mr, first, segments, NULL, dev->caps.page_size);
	sg_dma_address(first) -= from->offset;
	sg_dma_len(first) += from->offset;
	sg_dma_len(last) += beyond;
	return ret > 0 ? mr->length : 0;
}

/* Destroy a CM id that may have resolved an address. Context: Process; sleeps. */
void rds_ib_destroy_id(struct rdma_cm_id *id)
{
	/* The CM does not wait for its address handler, which may still be unlocking the id. */
	rdma_addr_cancel(&id->route.addr.dev_addr);
	rdma_destroy_id(id);
}
