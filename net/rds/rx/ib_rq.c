// SPDX-License-Identifier: GPL-2.0
/*
 * A QP's receive buffers.
 *
 * They stay mapped, and are posted again and again. Only a chunk that a large message
 * keeps has to be replaced, if possible by the page of a message that has been read.
 *
 * If the device has only one SGE to a receive, the whole frame lands in a flat buffer. Its body
 * is then copied to the chunks, which are not mapped.
 */
#include <linux/highmem.h>

#include "ib_rx_priv.h"

#define LENT_PAGES	(SZ_2M / PAGE_SIZE)

static struct ib_sge *rds_ib_buffer_chunk_sge(struct rds_ib_buffer *buffer, u32 chunk)
{
	return &buffer->sges[1 + chunk];
}

static int rds_ib_rq_map(struct rds_ib_rq *rq, struct ib_sge *sge, struct page *page, u32 offset,
			 u32 len)
{
	sge->length = len;
	sge->lkey = rq->ep->dev->pd->local_dma_lkey;
	return rds_ib_map_page(rq->ep->dev->ib, page, offset, len, DMA_FROM_DEVICE, &sge->addr);
}

static void rds_ib_rq_unmap(struct rds_ib_rq *rq, const struct ib_sge *sge)
{
	rds_ib_unmap_page(rq->ep->dev->ib, sge->addr, sge->length, DMA_FROM_DEVICE);
}

static void rds_ib_rq_unmap_chunk(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 chunk)
{
	if (!rq->flat)
		rds_ib_rq_unmap(rq, rds_ib_buffer_chunk_sge(buffer, chunk));
}

static int rds_ib_rq_fill_head(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, gfp_t gfp)
{
	u32 len = rds_ib_frame_size(rq->flat ? rq->chunks : 0);
	/* An allocation of its own shares no cache line, and a power of two is aligned. */
	struct rds_header *head = kmalloc(roundup_pow_of_two(len), gfp);

	if (!head ||
	    rds_ib_rq_map(rq, buffer->sges, virt_to_page(head), offset_in_page(head), len)) {
		kfree(head);
		return -ENOMEM;
	}
	buffer->head = head;
	return 0;
}

static struct page **rds_ib_rq_lent_page(struct rds_ib_rq *rq, u32 count)
{
	return &rq->lent_pages[rds_ib_ring_index(&rq->lent_ring, count)];
}

/* A new page costs its allocation and, on most kernels, being zeroed. So a lent one comes first. */
static struct page *rds_ib_rq_get_page(struct rds_ib_rq *rq, gfp_t gfp)
{
	struct rds_ib_ring *ring = &rq->lent_ring;

	if (rds_ib_ring_used(ring) && page_ref_count(*rds_ib_rq_lent_page(rq, ring->head)) == 1)
		return *rds_ib_rq_lent_page(rq, ring->head++);
	return alloc_pages_node(ibdev_to_node(rq->ep->dev->ib), gfp, 0);
}

/* Take over a buffer's reference on a chunk that messages share. */
static void rds_ib_rq_remember_lent(struct rds_ib_rq *rq, struct page *page, u32 offset)
{
	struct rds_ib_ring *ring = &rq->lent_ring;

	/* A page of several chunks is remembered by its first. */
	if (offset) {
		put_page(page);
		return;
	}
	if (!rds_ib_ring_room(ring))
		put_page(*rds_ib_rq_lent_page(rq, ring->head++));
	*rds_ib_rq_lent_page(rq, ring->tail++) = page;
}

/* Take over a new page, and use it for the next chunk that needs one. */
void rds_ib_rq_add_page(struct rds_ib_rq *rq, struct page *page)
{
	struct rds_ib_ring *ring = &rq->lent_ring;

	if (!rds_ib_ring_room(ring))
		put_page(*rds_ib_rq_lent_page(rq, --ring->tail));
	*rds_ib_rq_lent_page(rq, --ring->head) = page;
	rq->lacks_pages = false;
}

/* Keep no page for reuse. */
void rds_ib_rq_forget_lent(struct rds_ib_rq *rq)
{
	while (rds_ib_ring_used(&rq->lent_ring))
		put_page(*rds_ib_rq_lent_page(rq, rq->lent_ring.head++));
}

static int rds_ib_rq_fill_chunk(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 chunk,
				gfp_t gfp)
{
	struct page_frag *spare = &rq->spare;

	if (!spare->page) {
		spare->page = rds_ib_rq_get_page(rq, gfp);
		spare->offset = 0;
		rq->lacks_pages = !spare->page;
	}
	if (!spare->page ||
	    (!rq->flat && rds_ib_rq_map(rq, rds_ib_buffer_chunk_sge(buffer, chunk), spare->page,
					spare->offset, RDS_IB_CHUNK)))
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

/* Give a buffer the memory that it lacks. */
static int rds_ib_rq_fill_buffer(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, gfp_t gfp)
{
	int ret = buffer->head ? 0 : rds_ib_rq_fill_head(rq, buffer, gfp);

	for (u32 chunk = 0; !ret && chunk < rq->chunks; chunk++)
		if (!buffer->pages[chunk])
			ret = rds_ib_rq_fill_chunk(rq, buffer, chunk, gfp);
	return ret;
}

static void rds_ib_rq_empty_buffer(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	if (buffer->head)
		rds_ib_rq_unmap(rq, buffer->sges);
	kfree(buffer->head);
	buffer->head = NULL;
	for (u32 chunk = 0; chunk < rq->chunks; chunk++) {
		if (!buffer->pages[chunk])
			continue;
		rds_ib_rq_unmap_chunk(rq, buffer, chunk);
		put_page(buffer->pages[chunk]);
		buffer->pages[chunk] = NULL;
	}
}

/* Set up a zeroed queue, without buffers. */
void rds_ib_rq_init(struct rds_ib_rq *rq, struct rds_ib_endpoint *ep)
{
	rq->ep = ep;
	INIT_LIST_HEAD(&rq->unposted);
	INIT_LIST_HEAD(&rq->completed);
	rds_ib_ring_init(&rq->lent_ring, LENT_PAGES);
}

/**
 * rds_ib_rq_alloc - make the buffers, and give memory to those that are posted first
 * @rq: the queue, whose endpoint has its CQ
 * @depth: how many buffers
 * @chunks: in each
 * @wanted: how many to keep posted at first
 *
 * Context: Process, without the lock; may sleep.
 * Return: 0 or -ENOMEM. rds_ib_rq_exit() undoes it either way.
 */
int rds_ib_rq_alloc(struct rds_ib_rq *rq, u32 depth, u32 chunks, u32 wanted)
{
	int ret = 0;

	rq->buffers = kvcalloc(depth, sizeof(*rq->buffers), GFP_KERNEL);
	rq->lent_pages = kcalloc(LENT_PAGES, sizeof(*rq->lent_pages), GFP_KERNEL);
	if (!rq->buffers || !rq->lent_pages)
		return -ENOMEM;
	rq->depth = depth;
	rq->chunks = chunks;
	rq->flat = rds_ib_rx_is_flat(rq->ep->dev);
	rq->wanted = wanted;
	for (u32 i = 0; i < depth; i++) {
		list_add_tail(&rq->buffers[i].node, &rq->unposted);
		rq->buffers[i].wr = (struct ib_recv_wr){
			.wr_cqe = rds_ib_cq_id(rq->ep->cq, RDS_IB_WR_RECV, i),
			.sg_list = rq->buffers[i].sges,
			.num_sge = rq->flat ? 1 : 1 + chunks,
		};
	}
	for (u32 i = 0; !ret && i < wanted; i++)
		ret = rds_ib_rq_fill_buffer(rq, &rq->buffers[i], GFP_KERNEL);
	return ret;
}

/* Free the buffers. Context: Process, without the lock, once the QP is gone. */
void rds_ib_rq_exit(struct rds_ib_rq *rq)
{
	for (u32 i = 0; i < rq->depth; i++)
		rds_ib_rq_empty_buffer(rq, &rq->buffers[i]);
	if (rq->spare.page)
		put_page(rq->spare.page);
	rds_ib_rq_forget_lent(rq);
	kfree(rq->lent_pages);
	kvfree(rq->buffers);
}

/* Post as many buffers as are wanted and get memory. Return how many, or the device's errno. */
int rds_ib_rq_refill(struct rds_ib_rq *rq)
{
	struct ib_recv_wr *first = NULL, **link = &first;
	struct rds_ib_buffer *buffer;
	int count = 0;

	while (rq->posted < rq->wanted) {
		buffer = list_first_entry(&rq->unposted, struct rds_ib_buffer, node);
		if (rds_ib_rq_fill_buffer(rq, buffer, GFP_NOWAIT | __GFP_NOWARN))
			break;
		list_del(&buffer->node);
		*link = &buffer->wr;
		link = &buffer->wr.next;
		rq->posted++;
		count++;
	}
	*link = NULL;
	return count ? rds_ib_post_recv(rq->ep->qp, first) ?: count : 0;
}

/* Return how many of @len bytes from position @at lie in one chunk. */
static u32 rds_ib_chunk_span(u32 at, u32 len)
{
	return min(len, RDS_IB_CHUNK - at % RDS_IB_CHUNK);
}

/* Return how many bytes of its first SGE a completed buffer's frame has filled. */
static u32 rds_ib_rq_head_len(const struct rds_ib_rq *rq, const struct rds_ib_buffer *buffer)
{
	return RDS_IB_HDR_SIZE + (rq->flat ? buffer->body_len : 0);
}

/* Take buffer @index from the device, with a body of @body_len bytes, and queue it for reading. */
void rds_ib_rq_complete(struct rds_ib_rq *rq, u32 index, u32 body_len)
{
	struct rds_ib_buffer *buffer = &rq->buffers[index];
	struct ib_device *ib = rq->ep->dev->ib;

	buffer->body_len = body_len;
	ib_dma_sync_single_for_cpu(ib, buffer->sges->addr, rds_ib_rq_head_len(rq, buffer),
				   DMA_FROM_DEVICE);
	for (u32 chunk = 0, at = 0; at < body_len; chunk++, at += RDS_IB_CHUNK) {
		if (rq->flat)
			memcpy_to_page(buffer->pages[chunk], buffer->offsets[chunk],
				       (const char *)&buffer->head[1] + at,
				       rds_ib_chunk_span(at, body_len - at));
		else
			ib_dma_sync_single_for_cpu(ib, rds_ib_buffer_chunk_sge(buffer, chunk)->addr,
						   RDS_IB_CHUNK, DMA_FROM_DEVICE);
	}
	list_add_tail(&buffer->node, &rq->completed);
}

/* Make a completed buffer ready to be posted again. It keeps its memory if that is wanted. */
void rds_ib_rq_recycle(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	struct ib_device *ib = rq->ep->dev->ib;

	ib_dma_sync_single_for_device(ib, buffer->sges->addr, rds_ib_rq_head_len(rq, buffer),
				      DMA_FROM_DEVICE);
	for (u32 chunk = 0; chunk < DIV_ROUND_UP(buffer->body_len, RDS_IB_CHUNK); chunk++) {
		u64 addr = rds_ib_buffer_chunk_sge(buffer, chunk)->addr;

		if (test_bit(chunk, &buffer->lent)) {
			rds_ib_rq_remember_lent(rq, buffer->pages[chunk], buffer->offsets[chunk]);
			buffer->pages[chunk] = NULL;
		} else if (!rq->flat) {
			ib_dma_sync_single_for_device(ib, addr, RDS_IB_CHUNK, DMA_FROM_DEVICE);
		}
	}
	buffer->lent = 0;
	if (rq->posted-- > rq->wanted)
		rds_ib_rq_empty_buffer(rq, buffer);
	list_move(&buffer->node, &rq->unposted);
}

/* Copy @len bytes from position @at of a completed buffer's body. */
void rds_ib_buffer_read(const struct rds_ib_buffer *buffer, u32 at, void *to, u32 len)
{
	while (len) {
		u32 chunk = at / RDS_IB_CHUNK;
		u32 part = rds_ib_chunk_span(at, len);

		memcpy_from_page(to, buffer->pages[chunk],
				 buffer->offsets[chunk] + at % RDS_IB_CHUNK, part);
		to += part;
		at += part;
		len -= part;
	}
}

/* Append @len bytes from position @at of the body to @inc, which then shares their pages. */
void rds_ib_buffer_lend(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 at, u32 len,
			struct rds_ib_inc *inc)
{
	while (len) {
		u32 chunk = at / RDS_IB_CHUNK;
		u32 part = rds_ib_chunk_span(at, len);

		if (!__test_and_set_bit(chunk, &buffer->lent))
			rds_ib_rq_unmap_chunk(rq, buffer, chunk);
		rds_ib_inc_append(inc, buffer->pages[chunk],
				  buffer->offsets[chunk] + at % RDS_IB_CHUNK, part);
		at += part;
		len -= part;
	}
}
