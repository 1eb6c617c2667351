// SPDX-License-Identifier: GPL-2.0
/*
 * Received messages, which RDS calls incs, and the host's cap on their memory.
 *
 * A small payload is copied out of its frame, so that one unread byte does not hold the
 * pages of other ports' messages. When many small messages come to one port, they share a page,
 * called a block, which costs far less than an allocation for each. A large payload keeps the
 * pages that it arrived in. A message never owns a mapping, and can outlive its endpoint and
 * its device.
 */
#include <linux/mm.h>
#include <linux/percpu_counter.h>

#include "ib_rx_priv.h"

#define UNREAD_BATCH	SZ_4M
/* SO_RCVBUF is left to bound the messages that hold at most this many times their payload. */
#define MOST_OVERHEAD	8
/* A connection's readers are keeping up while it has no more unread messages than this. */
#define USUAL_UNREAD	64
/* A block is begun only if frames that would fill this much of it are waiting. */
#define LEAST_FOR_BLOCK	(PAGE_SIZE / 8)
/* The maker holds this many references on its block, less one for each message. */
#define BLOCK_BIAS	U16_MAX

/* Only delivered messages count, because nothing but more data would free a partial one. */
static struct percpu_counter rds_ib_unread_bytes;

/* Context: Module init. Return: 0 or -ENOMEM. */
int rds_ib_rx_init(void)
{
	rds_ib_ports_init();
	return percpu_counter_init(&rds_ib_unread_bytes, 0, GFP_KERNEL);
}

/* Context: Module exit, when no message is left. */
void rds_ib_rx_exit(void)
{
	percpu_counter_destroy(&rds_ib_unread_bytes);
}

/* Tell whether unread messages hold all the memory that they may. Context: Any. */
bool rds_ib_incs_at_cap(void)
{
	u64 chunks = min_t(u64, READ_ONCE(rds_ib_config.max_recv_allocation), U32_MAX);

	return __percpu_counter_compare(&rds_ib_unread_bytes, chunks * RDS_IB_CHUNK,
					UNREAD_BATCH) > 0;
}

/* Return the memory that counts against the cap. Context: Any. */
s64 rds_ib_rx_unread_bytes(void)
{
	return percpu_counter_sum(&rds_ib_unread_bytes);
}

static size_t rds_ib_inc_size(u32 len)
{
	return sizeof(struct rds_ib_inc) +
	       (len <= RDS_IB_COPY_MAX ? len : rds_ib_max_parts(len) * sizeof(struct bio_vec));
}

static __always_inline void rds_ib_inc_init(struct rds_ib_inc *inc, struct rds_conn_path *path,
					    const struct rds_header *hdr, u64 arrival)
{
	rds_inc_path_init(&inc->core, path, &path->cp_conn->c_faddr);
	inc->core.i_hdr = *hdr;
	inc->core.i_rx_lat_trace[RDS_MSG_RX_HDR] = arrival;
	inc->core.i_rx_lat_trace[RDS_MSG_RX_START] = arrival;
	inc->nr_parts = 0;
	rds_ib_count(rx_total_incs);
}

/**
 * rds_ib_inc_alloc - start a message that has its own memory
 * @path: its connection
 * @hdr: its first header, which has been checked
 * @arrival: local_clock() when its frame came
 * @gfp: how to allocate
 *
 * Context: As @gfp allows.
 * Return: the message, for rds_ib_inc_deliver() or rds_inc_put(); or NULL.
 */
struct rds_ib_inc *rds_ib_inc_alloc(struct rds_conn_path *path, const struct rds_header *hdr,
				    u64 arrival, gfp_t gfp)
{
	struct rds_ib_inc *inc;

	inc = kmalloc(rds_ib_inc_size(be32_to_cpu(hdr->h_len)), gfp | __GFP_NOWARN);
	if (!inc)
		return NULL;
	rds_ib_inc_init(inc, path, hdr, arrival);
	inc->in_block = false;
	inc->charge = (struct rds_ib_charge){ .messages = 1 };
	return inc;
}

/* Count @bytes of memory for messages like @msg, which have so much @payload. */
static void rds_ib_charge(struct rds_ib_charge *charge, const struct rds_incoming *msg, u32 bytes,
			  u32 payload)
{
	struct rds_ib_conn *ic = rds_ib_conn_of(msg->i_conn);
	bool tiny = bytes > MOST_OVERHEAD * payload && atomic_read(&ic->unread) > USUAL_UNREAD;

	charge->bytes = bytes;
	charge->in_share = rds_ib_port_charge(msg, bytes, tiny);
	percpu_counter_add_batch(&rds_ib_unread_bytes, bytes, UNREAD_BATCH);
	rds_ib_conn_add_unread(ic, charge->messages);
}

/* Undo that. The module may go once this returns, so the caller frees the memory first. */
static void rds_ib_uncharge(struct rds_ib_charge charge, struct rds_ib_conn *ic)
{
	if (!charge.bytes)
		return;
	percpu_counter_add_batch(&rds_ib_unread_bytes, -(s64)charge.bytes, UNREAD_BATCH);
	rds_ib_conn_remove_unread(ic, charge.messages);
}

/* A message stays readable after it is freed, for as long as its block is. */
static const struct rds_incoming *rds_ib_block_first(const struct rds_ib_block *block)
{
	return (const void *)&block[1];
}

static noinline void rds_ib_block_free(struct rds_ib_block *block)
{
	struct rds_ib_conn *ic = rds_ib_conn_of(rds_ib_block_first(block)->i_conn);
	struct rds_ib_charge charge = block->charge;

	if (charge.in_share)
		rds_ib_port_uncharge(rds_ib_block_first(block), charge.bytes);
	put_page(virt_to_page(block));
	rds_ib_uncharge(charge, ic);
}

/* Leave the block that is being filled to its messages. */
void rds_ib_inc_close_block(struct rds_ib_inc_maker *maker)
{
	struct rds_ib_block *block = maker->block;
	u32 unused = BLOCK_BIAS - block->charge.messages;

	maker->block = NULL;
	if (refcount_read(&block->refs) > unused)
		rds_ib_charge(&block->charge, rds_ib_block_first(block), PAGE_SIZE, maker->payload);
	if (refcount_sub_and_test(unused, &block->refs))
		rds_ib_block_free(block);
}

/* Close the block, and begin another if a run of messages like @hdr's seems to be @coming. */
static noinline bool rds_ib_inc_open_block(struct rds_ib_inc_maker *maker,
					   const struct rds_header *hdr, u32 coming)
{
	u32 len = be32_to_cpu(hdr->h_len);
	const struct rds_ib_lent_page *old;
	__be16 last_port = maker->port;
	struct page *page;

	if (maker->block)
		rds_ib_inc_close_block(maker);
	maker->port = hdr->h_dport;
	if (len > RDS_IB_COPY_MAX || last_port != maker->port ||
	    coming < max_t(u32, LEAST_FOR_BLOCK, 3 * (RDS_IB_HDR_SIZE + len)))
		return false;
	old = rds_ib_lent_reuse(&maker->pages);
	page = old ? old->page : alloc_page(GFP_NOWAIT | __GFP_NOWARN);
	if (!page)
		return false;
	page_ref_inc(page);
	rds_ib_lent_add(&maker->pages, page, 0);
	maker->block = page_address(page);
	refcount_set(&maker->block->refs, BLOCK_BIAS);
	maker->block->charge = (struct rds_ib_charge){};
	maker->used = sizeof(struct rds_ib_block);
	maker->payload = 0;
	return true;
}

/**
 * rds_ib_inc_make - start a message without sleeping, in a block if that pays
 * @maker: the receiver's, which must close its block, if any, before its lock is dropped
 * @hdr: the message's first header, which has been checked
 * @arrival: local_clock() when its frame came
 * @coming: bytes of frames that wait to be read, from @hdr on
 *
 * Context: The receive lock is held.
 * Return: as for rds_ib_inc_alloc().
 */
struct rds_ib_inc *rds_ib_inc_make(struct rds_ib_inc_maker *maker, const struct rds_header *hdr,
				   u64 arrival, u32 coming)
{
	u32 len = be32_to_cpu(hdr->h_len);
	u32 size = ALIGN(sizeof(struct rds_ib_inc) + len, __alignof__(struct rds_ib_inc));
	struct rds_ib_inc *inc;

	if ((!maker->block || hdr->h_dport != maker->port || len > RDS_IB_COPY_MAX ||
	     maker->used + size > PAGE_SIZE) && !rds_ib_inc_open_block(maker, hdr, coming))
		return rds_ib_inc_alloc(maker->path, hdr, arrival, GFP_NOWAIT);
	inc = (void *)maker->block + maker->used;
	maker->used += size;
	maker->payload += len;
	maker->block->charge.messages++;
	inc->in_block = true;
	rds_ib_inc_init(inc, maker->path, hdr, arrival);
	return inc;
}

/* Return the memory that a message outside a block keeps from being freed. */
static u32 rds_ib_inc_footprint(const struct rds_ib_inc *inc)
{
	u32 pages = inc->nr_parts;

	for (u32 i = 1; !RDS_IB_PAGE_IS_CHUNK && i < inc->nr_parts; i++)
		pages -= inc->parts[i].bv_page == inc->parts[i - 1].bv_page;
	return kmalloc_size_roundup(rds_ib_inc_size(rds_ib_inc_len(inc))) + pages * PAGE_SIZE;
}

/* Hand a whole message, and the caller's reference, to the socket layer. Context: BHs off. */
void rds_ib_inc_deliver(struct rds_ib_inc *inc)
{
	struct rds_connection *conn = inc->core.i_conn;

	rds_recv_incoming(conn, &conn->c_faddr, &conn->c_laddr, &inc->core, GFP_ATOMIC);
	if (!inc->in_block && rds_ib_inc_was_queued(&inc->core))
		rds_ib_charge(&inc->charge, &inc->core, rds_ib_inc_footprint(inc),
			      rds_ib_inc_len(inc));
	rds_inc_put(&inc->core);
}

/* The pages are of the kernel's own mapping, and no slab whose bounds could be checked. */
static size_t rds_ib_inc_copy_parts(const struct rds_ib_inc *inc, size_t len, struct iov_iter *to)
{
	size_t copied = 0;

	for (const struct bio_vec *part = inc->parts; copied < len; part++) {
		size_t wanted = min_t(size_t, part->bv_len, len - copied);
		const void *bytes = page_address(part->bv_page) + part->bv_offset;

		if (_copy_to_iter(bytes, wanted, to) != wanted)
			break;
		copied += wanted;
	}
	return copied;
}

/* This is the transport's inc_copy_to_user. Context: Process; may run twice at once. */
int rds_ib_inc_copy_to_user(struct rds_incoming *core, struct iov_iter *to)
{
	struct rds_ib_inc *inc = container_of(core, struct rds_ib_inc, core);
	size_t len = min_t(size_t, rds_ib_inc_len(inc), iov_iter_count(to));
	size_t copied;

	/* The check of a slab's bounds would cost more than the copy, whose bound is right here. */
	if (rds_ib_inc_is_copied(inc))
		copied = _copy_to_iter(inc->parts, len, to);
	else
		copied = rds_ib_inc_copy_parts(inc, len, to);
	this_cpu_add(rds_stats.s_copy_to_user, copied);
	return copied == len ? len : -EFAULT;
}

static noinline void rds_ib_inc_free_alone(struct rds_ib_inc *inc)
{
	struct rds_ib_conn *ic = rds_ib_conn_of(inc->core.i_conn);
	struct rds_ib_charge charge = inc->charge;

	if (charge.in_share)
		rds_ib_port_uncharge(&inc->core, charge.bytes);
	for (u32 i = 0; i < inc->nr_parts; i++)
		put_page(inc->parts[i].bv_page);
	kfree(inc);
	rds_ib_uncharge(charge, ic);
}

/* This is the transport's inc_free. Context: Any. */
void rds_ib_inc_free(struct rds_incoming *core)
{
	struct rds_ib_inc *inc = container_of(core, struct rds_ib_inc, core);
	struct rds_ib_block *block = (void *)inc - offset_in_page(inc);

	if (!inc->in_block)
		rds_ib_inc_free_alone(inc);
	else if (refcount_dec_and_test(&block->refs))
		rds_ib_block_free(block);
}
