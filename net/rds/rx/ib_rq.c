// SPDX-License-Identifier: GPL-2.0
/*
 * A QP's receive buffers.
 *
 * They stay mapped, and are posted again and again. Only a chunk that a large message
 * keeps has to be replaced, if possible by the page of a message that has been read. That page
 * has usually stayed mapped meanwhile.
 *
 * If the device has only one SGE to a receive, the whole frame lands in a flat buffer. Its body
 * is then copied to the chunks, which are not mapped.
 */
#include "ib_rx_priv.h"

#define LENT_BYTES	SZ_4M

static struct ib_sge *rds_ib_buffer_chunk_sge(struct rds_ib_buffer *buffer, u32 chunk)
{
	return &buffer->sges[1 + chunk];
}

static int rds_ib_rq_map(struct rds_ib_rq *rq, struct ib_sge *sge, struct page *page, u32 offset,
			 u32 len)
{
	sge->length = len;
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

/* Take over a new page, and use it for a chunk that gets none otherwise. */
void rds_ib_rq_add_page(struct rds_ib_rq *rq, struct page *page)
{
	list_add(&page->lru, &rq->reclaimed);
	rq->lacks_pages = false;
}

/* A new page costs its allocation and, on most kernels, being zeroed. So a lent one comes first. */
static struct page *rds_ib_rq_get_page(struct rds_ib_rq *rq, gfp_t gfp)
{
	struct page *page = list_first_entry_or_null(&rq->reclaimed, struct page, lru);
	const struct rds_ib_lent_page *old;

	old = rq->lent.mapped_for ? NULL : rds_ib_lent_reuse(&rq->lent);
	if (old)
		return old->page;
	if (!page)
		return alloc_pages_node(ibdev_to_node(rq->ep->dev->ib), gfp, 0);
	list_del(&page->lru);
	return page;
}

static void rds_ib_buffer_set_chunk(struct rds_ib_buffer *buffer, u32 chunk, struct page *page,
				    u32 offset)
{
	buffer->pages[chunk] = page;
	buffer->chunks[chunk] = page_address(page) + offset;
	rds_ib_count(rx_total_frags);
}

static int rds_ib_rq_map_chunk(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 chunk,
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
	rds_ib_buffer_set_chunk(buffer, chunk, spare->page, spare->offset);
	buffer->missing &= ~BIT(chunk);

	if (spare->offset + RDS_IB_CHUNK < PAGE_SIZE) {
		get_page(spare->page);
		spare->offset += RDS_IB_CHUNK;
	} else {
		spare->page = NULL;
	}
	return 0;
}

/* Give a buffer as many of its missing chunks as there are lent pages to be had, still mapped. */
static void rds_ib_rq_reuse_chunks(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	unsigned long missing = buffer->missing;
	const struct rds_ib_lent_page *old;

	for (; missing && (old = rds_ib_lent_reuse(&rq->lent)); missing &= missing - 1) {
		u32 chunk = __ffs(missing);

		rds_ib_buffer_chunk_sge(buffer, chunk)->addr = old->addr;
		rds_ib_buffer_set_chunk(buffer, chunk, old->page, 0);
		if (rq->needs_syncs)
			ib_dma_sync_single_for_device(rq->lent.mapped_for, old->addr, RDS_IB_CHUNK,
						      DMA_FROM_DEVICE);
	}
	buffer->missing = missing;
}

static noinline int rds_ib_rq_add_memory(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer,
					 gfp_t gfp)
{
	int ret = buffer->head ? 0 : rds_ib_rq_fill_head(rq, buffer, gfp);

	if (rq->lent.mapped_for)
		rds_ib_rq_reuse_chunks(rq, buffer);
	while (!ret && buffer->missing)
		ret = rds_ib_rq_map_chunk(rq, buffer, __ffs(buffer->missing), gfp);
	return ret;
}

/* Give a buffer the memory that it lacks. */
static int rds_ib_rq_fill_buffer(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, gfp_t gfp)
{
	return buffer->head && !buffer->missing ? 0 : rds_ib_rq_add_memory(rq, buffer, gfp);
}

static void rds_ib_rq_empty_buffer(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	if (buffer->head)
		rds_ib_rq_unmap(rq, buffer->sges);
	kfree(buffer->head);
	buffer->head = NULL;
	for (u32 chunk = 0; chunk < rq->chunks; chunk++) {
		if (__test_and_set_bit(chunk, &buffer->missing))
			continue;
		rds_ib_rq_unmap_chunk(rq, buffer, chunk);
		put_page(buffer->pages[chunk]);
	}
}

/* Set up a zeroed queue, without buffers. */
void rds_ib_rq_init(struct rds_ib_rq *rq, struct rds_ib_endpoint *ep)
{
	rq->ep = ep;
	INIT_LIST_HEAD(&rq->unposted);
	INIT_LIST_HEAD(&rq->completed);
	INIT_LIST_HEAD(&rq->reclaimed);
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
	struct rds_ib_device *dev = rq->ep->dev;
	bool keeps_mapped;
	int ret;

	rq->flat = rds_ib_rx_is_flat(dev);
	rq->needs_syncs = rds_ib_device_has(dev, RDS_IB_QUIRK_NEEDS_SYNCS);
	rq->buffers = kvcalloc(depth, sizeof(*rq->buffers), GFP_KERNEL);
	/* Bounce buffers are too scarce for pages that are not posted. */
	keeps_mapped = RDS_IB_PAGE_IS_CHUNK && !rq->flat &&
		       !rds_ib_device_has(dev, RDS_IB_QUIRK_BOUNCES);
	ret = rds_ib_lent_init(&rq->lent, LENT_BYTES, keeps_mapped ? dev->ib : NULL);
	if (ret || !rq->buffers)
		return -ENOMEM;
	rq->depth = depth;
	rq->chunks = chunks;
	rq->wanted = wanted;
	for (u32 i = 0; i < depth; i++) {
		list_add_tail(&rq->buffers[i].node, &rq->unposted);
		rq->buffers[i].missing = GENMASK(chunks - 1, 0);
		for (u32 j = 0; j <= chunks; j++)
			rq->buffers[i].sges[j] = (struct ib_sge){
				.length = RDS_IB_CHUNK,
				.lkey = dev->pd->local_dma_lkey,
			};
		rq->buffers[i].wr = (struct ib_recv_wr){
			.wr_cqe = rds_ib_cq_id(rq->ep->recv_cq, RDS_IB_WR_RECV, i),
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
	struct page *page, *next;

	for (u32 i = 0; i < rq->depth; i++)
		rds_ib_rq_empty_buffer(rq, &rq->buffers[i]);
	if (rq->spare.page)
		put_page(rq->spare.page);
	list_for_each_entry_safe(page, next, &rq->reclaimed, lru) {
		list_del(&page->lru);
		put_page(page);
	}
	rds_ib_lent_exit(&rq->lent);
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

static noinline void rds_ib_rq_sync_for_cpu(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	struct ib_device *ib = rq->ep->dev->ib;

	ib_dma_sync_single_for_cpu(ib, buffer->sges->addr, rds_ib_rq_head_len(rq, buffer),
				   DMA_FROM_DEVICE);
	for (u32 chunk = 0, at = 0; at < buffer->body_len; chunk++, at += RDS_IB_CHUNK) {
		if (rq->flat)
			memcpy(buffer->chunks[chunk], (const char *)&buffer->head[1] + at,
			       rds_ib_chunk_span(at, buffer->body_len - at));
		else
			ib_dma_sync_single_for_cpu(ib, rds_ib_buffer_chunk_sge(buffer, chunk)->addr,
						   RDS_IB_CHUNK, DMA_FROM_DEVICE);
	}
}

static noinline void rds_ib_rq_sync_for_device(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	struct ib_device *ib = rq->ep->dev->ib;

	ib_dma_sync_single_for_device(ib, buffer->sges->addr, rds_ib_rq_head_len(rq, buffer),
				      DMA_FROM_DEVICE);
	for (u32 chunk = 0; !rq->flat && chunk * RDS_IB_CHUNK < buffer->body_len; chunk++)
		if (!test_bit(chunk, &buffer->lent))
			ib_dma_sync_single_for_device(ib, buffer->sges[1 + chunk].addr,
						      RDS_IB_CHUNK, DMA_FROM_DEVICE);
}

/* Take buffer @index from the device, with a body of @body_len bytes, and queue it for reading. */
void rds_ib_rq_complete(struct rds_ib_rq *rq, u32 index, u32 body_len)
{
	struct rds_ib_buffer *buffer = &rq->buffers[index];

	buffer->body_len = body_len;
	if (rq->needs_syncs || rq->flat)
		rds_ib_rq_sync_for_cpu(rq, buffer);
	rq->backlog += RDS_IB_HDR_SIZE + body_len;
	list_add_tail(&buffer->node, &rq->completed);
}

/* Leave a chunk to the messages that share it. A page of several is remembered by its first. */
static void rds_ib_rq_give_up_chunk(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer, u32 chunk)
{
	if (!rq->lent.mapped_for)
		rds_ib_rq_unmap_chunk(rq, buffer, chunk);
	if (offset_in_page(buffer->chunks[chunk]))
		put_page(buffer->pages[chunk]);
	else
		rds_ib_lent_add(&rq->lent, buffer->pages[chunk],
				rds_ib_buffer_chunk_sge(buffer, chunk)->addr);
}

/* Make a completed buffer ready to be posted again. It keeps its memory if that is wanted. */
void rds_ib_rq_recycle(struct rds_ib_rq *rq, struct rds_ib_buffer *buffer)
{
	if (rq->needs_syncs)
		rds_ib_rq_sync_for_device(rq, buffer);
	for (unsigned long lent = buffer->lent; lent; lent &= lent - 1)
		rds_ib_rq_give_up_chunk(rq, buffer, __ffs(lent));
	buffer->missing = buffer->lent;
	buffer->lent = 0;
	rq->backlog -= RDS_IB_HDR_SIZE + buffer->body_len;
	if (rq->posted-- > rq->wanted)
		rds_ib_rq_empty_buffer(rq, buffer);
	list_move(&buffer->node, &rq->unposted);
}

/* This is rds_ib_buffer_read() for bytes in any number of chunks. */
void rds_ib_buffer_gather(const struct rds_ib_buffer *buffer, u32 at, void *to, u32 len)
{
	for (u32 part; len; len -= part, at += part, to += part) {
		part = rds_ib_chunk_span(at, len);
		memcpy(to, buffer->chunks[at / RDS_IB_CHUNK] + at % RDS_IB_CHUNK, part);
	}
}

/* Append @len bytes from position @at of the body to @inc, which then shares their pages. */
void rds_ib_buffer_lend(struct rds_ib_buffer *buffer, u32 at, u32 len, struct rds_ib_inc *inc)
{
	u32 chunk = at / RDS_IB_CHUNK, offset = at % RDS_IB_CHUNK;

	buffer->lent |= GENMASK((at + len - 1) / RDS_IB_CHUNK, chunk);
	for (u32 part; len; len -= part, chunk++, offset = 0) {
		part = min(len, RDS_IB_CHUNK - offset);
		rds_ib_inc_append(inc, buffer->pages[chunk],
				  offset_in_page(buffer->chunks[chunk]) + offset, part);
	}
}
