// SPDX-License-Identifier: GPL-2.0
/*
 * A connection's receive buffers.
 *
 * They stay mapped and are posted again and again. Only a chunk that a large
 * message keeps is replaced, if possible by one that has been read. Between
 * its completion and its recycling a buffer belongs to the completion handler,
 * which needs no lock for it.
 */
#include <linux/highmem.h>
#include <linux/sizes.h>

#include "ib_device.h"
#include "ib_inc.h"
#include "ib_rq.h"
#include "ib_stats.h"
#include "ib_verbs.h"

#define LENT_PAGES	(SZ_2M / PAGE_SIZE)

static struct ib_sge *chunk_sge(struct rds_ib_buffer *buffer, u32 chunk)
{
	return &buffer->sges[1 + chunk];
}

static int map_sge(struct rds_ib_rq *rq, struct ib_sge *sge, struct page *page, u32 offset, u32 len)
{
	sge->length = len;
	sge->lkey = rq->dev->pd->local_dma_lkey;
	return rds_ib_map_page(rq->dev->ib, page, offset, len, DMA_FROM_DEVICE, &sge->addr);
}

static void unmap_sge(struct rds_ib_rq *rq, const struct ib_sge *sge)
{
	rds_ib_unmap_page(rq->dev->ib, sge->addr, sge->length, DMA_FROM_DEVICE);
}

static int fill_head(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	/* An allocation of its own shares no cache line, and a power of two no page. */
	struct rds_header *head = kmalloc(roundup_pow_of_two(sizeof(*head)), GFP_KERNEL);

	if (!head || map_sge(rq, buffer->sges, virt_to_page(head), offset_in_page(head),
			     sizeof(*head))) {
		kfree(head);
		return -ENOMEM;
	}
	buffer->head = head;
	return 0;
}

static struct page **lent_page(struct rds_ib_rq *rq, u32 count)
{
	return &rq->lent_pages[rds_ib_ring_index(&rq->lent_ring, count)];
}

/* A new page costs its allocation and, on most kernels, being zeroed. */
static struct page *get_page_to_fill(struct rds_ib_rq *rq)
{
	struct rds_ib_ring *ring = &rq->lent_ring;

	if (rds_ib_ring_used(ring) && page_ref_count(*lent_page(rq, ring->head)) == 1)
		return *lent_page(rq, ring->head++);
	return alloc_pages_node(ibdev_to_node(rq->dev->ib), GFP_KERNEL, 0);
}

/* Pass on the buffer's reference to a chunk that messages share. */
static void remember_lent(struct rds_ib_rq *rq, struct page *page, u32 offset)
{
	struct rds_ib_ring *ring = &rq->lent_ring;

	if (offset) {
		put_page(page);
		return;
	}
	if (!rds_ib_ring_room(ring))
		put_page(*lent_page(rq, ring->head++));
	*lent_page(rq, ring->tail++) = page;
}

/* Keep no page for reuse. The receive lock is held. */
void rds_ib_rq_forget_lent(struct rds_ib_rq *rq)
{
	while (rds_ib_ring_used(&rq->lent_ring))
		put_page(*lent_page(rq, rq->lent_ring.head++));
}

static int fill_chunk(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 chunk)
{
	struct page_frag *spare = &rq->spare;

	if (!spare->page) {
		spare->page = get_page_to_fill(rq);
		spare->offset = 0;
	}
	if (!spare->page ||
	    map_sge(rq, chunk_sge(buffer, chunk), spare->page, spare->offset, RDS_IB_CHUNK))
		return -ENOMEM;
	buffer->pages[chunk] = spare->page;
	buffer->offsets[chunk] = spare->offset;
	rds_ib_count(rx_total_frags);

	if (spare->offset + RDS_IB_CHUNK < PAGE_SIZE) {
		get_page(spare->page);
		spare->offset += RDS_IB_CHUNK;
	} else {
		spare->page = NULL;
	}
	return 0;
}

static int fill(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	int ret = buffer->head ? 0 : fill_head(rq, buffer);

	for (u32 chunk = 0; !ret && chunk < rq->chunks; chunk++)
		if (!buffer->pages[chunk])
			ret = fill_chunk(rq, buffer, chunk);
	return ret;
}

static void empty(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	if (buffer->head)
		unmap_sge(rq, buffer->sges);
	kfree(buffer->head);
	buffer->head = NULL;
	for (u32 chunk = 0; chunk < rq->chunks; chunk++) {
		if (!buffer->pages[chunk])
			continue;
		unmap_sge(rq, chunk_sge(buffer, chunk));
		put_page(buffer->pages[chunk]);
		buffer->pages[chunk] = NULL;
	}
}

/**
 * rds_ib_rq_init - set up empty buffers
 * @rq: a queue that has its device and CQ
 * @qp: its QP
 * @depth: how many buffers
 * @chunks: in each
 *
 * Context: Process; may sleep.
 * Return: 0 or -ENOMEM.
 */
int rds_ib_rq_init(struct rds_ib_rq *rq, struct ib_qp *qp, u32 depth, u32 chunks)
{
	rq->buffers = kvcalloc(depth, sizeof(*rq->buffers), GFP_KERNEL);
	rds_ib_ring_init(&rq->lent_ring, LENT_PAGES);
	rq->lent_pages = kcalloc(LENT_PAGES, sizeof(*rq->lent_pages), GFP_KERNEL);
	if (!rq->buffers || !rq->lent_pages)
		return -ENOMEM;
	rq->qp = qp;
	rq->depth = depth;
	rq->wanted = depth;
	rq->chunks = chunks;
	INIT_LIST_HEAD(&rq->unposted);
	for (u32 i = 0; i < depth; i++) {
		list_add_tail(&rq->buffers[i].node, &rq->unposted);
		rq->buffers[i].wr = (struct ib_recv_wr){
			.wr_cqe = rds_ib_cq_id(&rq->cq, RDS_IB_WR_RECV, i),
			.sg_list = rq->buffers[i].sges,
			.num_sge = 1 + chunks,
		};
	}
	return 0;
}

/**
 * rds_ib_rq_refill - post as many buffers as are wanted, as far as memory allows
 * @rq: the queue
 *
 * Context: Process; may sleep. The receive lock is held.
 * Return: how many were posted, or an errno if the device refused them.
 */
int rds_ib_rq_refill(struct rds_ib_rq *rq)
{
	struct ib_recv_wr *first = NULL, **link = &first;
	struct rds_ib_buffer *buffer;
	int count = 0;

	while (rq->posted < rq->wanted) {
		buffer = list_first_entry(&rq->unposted, struct rds_ib_buffer, node);
		if (fill(rq, buffer))
			break;
		list_del(&buffer->node);
		*link = &buffer->wr;
		link = &buffer->wr.next;
		rq->posted++;
		count++;
	}
	*link = NULL;
	return count ? rds_ib_post_recv(rq->qp, first) ?: count : 0;
}

/* Free the buffers of a queue whose QP and CQ are gone. Context: Process. */
void rds_ib_rq_free(struct rds_ib_rq *rq)
{
	for (u32 i = 0; i < rq->depth; i++)
		empty(rq, &rq->buffers[i]);
	if (rq->spare.page)
		put_page(rq->spare.page);
	rds_ib_rq_forget_lent(rq);
	kfree(rq->lent_pages);
	kvfree(rq->buffers);
}

/* Take a completed buffer, with a body of @body_len bytes, from the device. */
void rds_ib_buffer_claim(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 body_len)
{
	buffer->touched = DIV_ROUND_UP(body_len, RDS_IB_CHUNK);
	for (u32 i = 0; i <= buffer->touched; i++)
		ib_dma_sync_single_for_cpu(rq->dev->ib, buffer->sges[i].addr,
					   buffer->sges[i].length, DMA_FROM_DEVICE);
}

static u32 chunk_rest(u32 at, u32 len)
{
	return min(len, RDS_IB_CHUNK - at % RDS_IB_CHUNK);
}

/* Copy @len bytes from position @at of the body. */
void rds_ib_buffer_read(const struct rds_ib_buffer *buffer, u32 at, void *to, u32 len)
{
	while (len) {
		u32 chunk = at / RDS_IB_CHUNK;
		u32 part = chunk_rest(at, len);

		memcpy_from_page(to, buffer->pages[chunk],
				 buffer->offsets[chunk] + at % RDS_IB_CHUNK, part);
		to += part;
		at += part;
		len -= part;
	}
}

/* Append @len bytes from position @at of the body to @inc, without copying. */
bool rds_ib_buffer_lend(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 at, u32 len,
			struct rds_ib_inc *inc)
{
	while (len) {
		u32 chunk = at / RDS_IB_CHUNK;
		u32 part = chunk_rest(at, len);

		if (!__test_and_set_bit(chunk, &buffer->lent))
			unmap_sge(rq, chunk_sge(buffer, chunk));
		if (!rds_ib_inc_append(inc, buffer->pages[chunk],
				       buffer->offsets[chunk] + at % RDS_IB_CHUNK, part))
			return false;
		at += part;
		len -= part;
	}
	return true;
}

/* Put a claimed buffer back, with its memory if that is wanted. The receive lock is held. */
void rds_ib_buffer_recycle(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	for (u32 i = 0; i <= buffer->touched; i++) {
		if (i && test_bit(i - 1, &buffer->lent)) {
			remember_lent(rq, buffer->pages[i - 1], buffer->offsets[i - 1]);
			buffer->pages[i - 1] = NULL;
		} else {
			ib_dma_sync_single_for_device(rq->dev->ib, buffer->sges[i].addr,
						      buffer->sges[i].length, DMA_FROM_DEVICE);
		}
	}
	buffer->lent = 0;
	if (rq->posted-- > rq->wanted)
		empty(rq, buffer);
	list_add(&buffer->node, &rq->unposted);
}
