// SPDX-License-Identifier: GPL-2.0
/*
 * Received messages, and the cap on their memory.
 *
 * A small payload is copied out of its frame, so that one unread byte does not
 * hold a page. A large one keeps the pages that it arrived in. Either way it
 * owns only unmapped memory, and can outlive its endpoint and device.
 */
#include <linux/mm.h>
#include <linux/percpu_counter.h>
#include <linux/sizes.h>

#include "ib_config.h"
#include "ib_conn.h"
#include "ib_inc.h"
#include "ib_port.h"
#include "ib_send.h"
#include "ib_stats.h"
#include "ib_wire.h"

#define HELD_BATCH	SZ_4M
#define LEAST_COPY	64U
/* SO_RCVBUF is left to bound the messages that hold at most this many times their payload. */
#define MOST_OVERHEAD	8
/* A connection's readers are keeping up while it has no more unread messages. */
#define USUAL_UNREAD	64

/* For messages with a copied payload of up to LEAST_COPY bytes, and of each double of that */
static struct {
	const char *name;
	struct kmem_cache *cache;
} classes[] = {
	{ "rds_ib_inc_64" }, { "rds_ib_inc_128" }, { "rds_ib_inc_256" },
	{ "rds_ib_inc_512" }, { "rds_ib_inc_1k" }, { "rds_ib_inc_2k" },
};

static_assert(LEAST_COPY << (ARRAY_SIZE(classes) - 1) == RDS_IB_COPY_MAX);

/* Only delivered messages count: nothing but more data would free a partial one. */
static struct percpu_counter held;

static struct kmem_cache *cache_for(u32 len)
{
	return classes[order_base_2(DIV_ROUND_UP(len, LEAST_COPY))].cache;
}

/* A constructed object is not zeroed at each allocation, only to be overwritten. */
static void construct(void *object)
{
	struct rds_ib_inc *inc = object;

	inc->nr_parts = 0;
	inc->max_parts = 0;
}

static void destroy_caches(void)
{
	for (int i = 0; i < ARRAY_SIZE(classes); i++)
		kmem_cache_destroy(classes[i].cache);
}

/* Context: Module load. Return: 0 or -ENOMEM. */
int rds_ib_incs_init(void)
{
	/* The socket layer copies the cookie to the user from there. */
	u32 shown = offsetof(struct rds_ib_inc, core.i_usercopy);

	for (int i = 0; i < ARRAY_SIZE(classes); i++) {
		u32 size = sizeof(struct rds_ib_inc) + (LEAST_COPY << i);

		classes[i].cache = kmem_cache_create_usercopy(classes[i].name, size, 0,
							      SLAB_HWCACHE_ALIGN, shown,
							      size - shown, construct);
		if (!classes[i].cache)
			goto destroy;
	}
	if (!percpu_counter_init(&held, 0, GFP_KERNEL))
		return 0;
destroy:
	destroy_caches();
	return -ENOMEM;
}

/* Context: Module unload, when no message is left. */
void rds_ib_incs_exit(void)
{
	percpu_counter_destroy(&held);
	destroy_caches();
}

/* Do unread messages hold all the memory that they may? Context: Any. */
bool rds_ib_incs_at_cap(void)
{
	u64 chunks = min_t(u64, READ_ONCE(rds_ib_config.max_recv_allocation), U32_MAX);

	return __percpu_counter_compare(&held, chunks * RDS_IB_CHUNK, HELD_BATCH) > 0;
}

s64 rds_ib_incs_bytes(void)
{
	return percpu_counter_sum(&held);
}

static struct rds_ib_inc *alloc_large(u32 len, gfp_t gfp)
{
	/* Only the first piece can start in the middle of a chunk. */
	u32 parts = DIV_ROUND_UP(len, RDS_IB_CHUNK) + 1;
	struct rds_ib_inc *inc = kmalloc(struct_size(inc, parts, parts), gfp);

	inc->nr_parts = 0;
	inc->max_parts = parts;
	return inc;
}

/**
 * rds_ib_inc_alloc - start a message
 * @path: its connection
 * @hdr: its first header, which has been checked
 * @arrival: local_clock() when its frame came
 *
 * Context: Process; may sleep.
 * Return: the message, for rds_ib_inc_deliver() or rds_inc_put().
 */
struct rds_ib_inc *rds_ib_inc_alloc(struct rds_conn_path *path, const struct rds_header *hdr,
				    u64 arrival)
{
	/* The peer will not resend a message whose operation it has reported as done. */
	gfp_t gfp = GFP_KERNEL | __GFP_NOFAIL;
	u32 len = be32_to_cpu(hdr->h_len);
	struct rds_ib_inc *inc;

	inc = len > RDS_IB_COPY_MAX ? alloc_large(len, gfp) : kmem_cache_alloc(cache_for(len), gfp);
	rds_inc_path_init(&inc->core, path, &path->cp_conn->c_faddr);
	inc->core.i_hdr = *hdr;
	inc->core.i_rx_lat_trace[RDS_MSG_RX_HDR] = arrival;
	inc->core.i_rx_lat_trace[RDS_MSG_RX_START] = arrival;
	inc->charge = 0;
	inc->in_share = false;
	rds_ib_count(rx_total_incs);
	return inc;
}

/*
 * Add bytes of an unmapped page to a large payload, and take a reference on it.
 * Fails if the peer has cut the message into more parts than it may. Context: Any.
 */
bool rds_ib_inc_append(struct rds_ib_inc *inc, struct page *page, u32 offset, u32 len)
{
	if (inc->nr_parts == inc->max_parts)
		return false;
	get_page(page);
	inc->parts[inc->nr_parts++] = (struct bio_vec){ page, len, offset };
	return true;
}

/* The memory that a message keeps from being freed */
static u32 footprint(const struct rds_ib_inc *inc)
{
	u32 len = be32_to_cpu(inc->core.i_hdr.h_len);
	u32 pages = 0;

	if (!inc->max_parts)
		return L1_CACHE_ALIGN(kmem_cache_size(cache_for(len)));
	for (u32 i = 0; i < inc->nr_parts; i++)
		pages += !i || inc->parts[i].bv_page != inc->parts[i - 1].bv_page;
	return struct_size(inc, parts, inc->max_parts) + pages * PAGE_SIZE;
}

static void charge(struct rds_ib_conn *ic, struct rds_ib_inc *inc)
{
	u32 bytes = footprint(inc);
	bool tiny = bytes > MOST_OVERHEAD * be32_to_cpu(inc->core.i_hdr.h_len) &&
		    atomic_read(&ic->unread) > USUAL_UNREAD;

	inc->charge = bytes;
	inc->in_share = rds_ib_port_charge(&inc->core, bytes, tiny);
	percpu_counter_add_batch(&held, bytes, HELD_BATCH);
	rds_ib_conn_hold_message(ic);
}

/**
 * rds_ib_inc_deliver - hand a whole message to the socket layer
 * @inc: the message; the caller's reference is dropped
 *
 * Context: A receive completion; may sleep in sync_mr.
 */
void rds_ib_inc_deliver(struct rds_ib_inc *inc)
{
	struct rds_connection *conn = inc->core.i_conn;

	rds_recv_incoming(conn, &conn->c_faddr, &conn->c_laddr, &inc->core, GFP_KERNEL);
	if (refcount_read(&inc->core.i_refcount) > 1)
		charge(rds_ib_conn_of(conn), inc);
	rds_inc_put(&inc->core);
}

/* The transport's inc_copy_to_user. Context: Process; may run twice at once. */
int rds_ib_inc_copy_to_user(struct rds_incoming *core, struct iov_iter *to)
{
	struct rds_ib_inc *inc = container_of(core, struct rds_ib_inc, core);
	size_t len = min_t(size_t, be32_to_cpu(core->i_hdr.h_len), iov_iter_count(to));
	size_t copied = 0;

	if (!inc->max_parts)
		copied = copy_to_iter(rds_ib_inc_bytes(inc), len, to);
	for (u32 i = 0; i < inc->nr_parts && copied < len; i++) {
		const struct bio_vec *part = &inc->parts[i];
		size_t wanted = min_t(size_t, part->bv_len, len - copied);

		if (copy_page_to_iter(part->bv_page, part->bv_offset, wanted, to) != wanted)
			break;
		copied += wanted;
	}
	this_cpu_add(rds_stats.s_copy_to_user, copied);
	return copied == len ? len : -EFAULT;
}

static void free_copied(struct rds_ib_inc *inc)
{
	u32 len = be32_to_cpu(inc->core.i_hdr.h_len);

	/* The allocator leaves this, too, undone for a constructed object. */
	if (want_init_on_free())
		memzero_explicit(rds_ib_inc_bytes(inc), len);
	kmem_cache_free(cache_for(len), inc);
}

/* The transport's inc_free. Context: Any. */
void rds_ib_inc_free(struct rds_incoming *core)
{
	struct rds_ib_inc *inc = container_of(core, struct rds_ib_inc, core);
	struct rds_ib_conn *ic = rds_ib_conn_of(core->i_conn);
	s64 bytes = inc->charge;

	if (inc->in_share)
		rds_ib_port_uncharge(core, bytes);
	for (u32 i = 0; i < inc->nr_parts; i++)
		put_page(inc->parts[i].bv_page);
	if (inc->max_parts)
		kfree(inc);
	else
		free_copied(inc);
	if (bytes) {
		percpu_counter_add_batch(&held, -bytes, HELD_BATCH);
		rds_ib_conn_release_message(ic);
	}
}
