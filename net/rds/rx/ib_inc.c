// SPDX-License-Identifier: GPL-2.0
/*
 * Received messages, which RDS calls incs, and the host's cap on their memory.
 *
 * A small payload is copied out of its frame, so that one unread byte does not hold a
 * page. A large one keeps the pages that it arrived in. Either way a message owns only
 * unmapped memory, and can outlive its endpoint and its device.
 */
#include <linux/mm.h>
#include <linux/percpu_counter.h>

#include "ib_rx_priv.h"

#define UNREAD_BATCH	SZ_4M
/* SO_RCVBUF is left to bound the messages that hold at most this many times their payload. */
#define MOST_OVERHEAD	8
/* A connection's readers are keeping up while it has no more unread messages than this. */
#define USUAL_UNREAD	64

/* Only delivered messages count, because nothing but more data would free a partial one. */
static struct percpu_counter rds_ib_unread_bytes;

/* Context: Module init. Return: 0 or -ENOMEM. */
int rds_ib_rx_init(void)
{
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

/**
 * rds_ib_inc_alloc - start a message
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
	rds_inc_path_init(&inc->core, path, &path->cp_conn->c_faddr);
	inc->core.i_hdr = *hdr;
	inc->core.i_rx_lat_trace[RDS_MSG_RX_HDR] = arrival;
	inc->core.i_rx_lat_trace[RDS_MSG_RX_START] = arrival;
	inc->charge = 0;
	inc->in_share = false;
	inc->nr_parts = 0;
	rds_ib_count(rx_total_incs);
	return inc;
}

/*
 * Add bytes of an unmapped page to a large payload, and take a reference on the page.
 * rds_ib_wire_parse() has checked that there are no more than rds_ib_max_parts(). Context: Any.
 */
void rds_ib_inc_append(struct rds_ib_inc *inc, struct page *page, u32 offset, u32 len)
{
	get_page(page);
	inc->parts[inc->nr_parts++] = (struct bio_vec){ page, len, offset };
}

/* Return the memory that a message keeps from being freed. */
static u32 rds_ib_inc_footprint(const struct rds_ib_inc *inc)
{
	u32 pages = 0;

	for (u32 i = 0; i < inc->nr_parts; i++)
		pages += !i || inc->parts[i].bv_page != inc->parts[i - 1].bv_page;
	return kmalloc_size_roundup(rds_ib_inc_size(rds_ib_inc_len(inc))) + pages * PAGE_SIZE;
}

static void rds_ib_inc_charge(struct rds_ib_conn *ic, struct rds_ib_inc *inc)
{
	u32 bytes = rds_ib_inc_footprint(inc);
	bool tiny = bytes > MOST_OVERHEAD * rds_ib_inc_len(inc) &&
		    atomic_read(&ic->unread) > USUAL_UNREAD;

	inc->charge = bytes;
	inc->in_share = rds_ib_port_charge(&inc->core, bytes, tiny);
	percpu_counter_add_batch(&rds_ib_unread_bytes, bytes, UNREAD_BATCH);
	rds_ib_conn_add_unread(ic);
}

/* Hand a whole message, and the caller's reference, to the socket layer. Context: BHs off. */
void rds_ib_inc_deliver(struct rds_ib_inc *inc)
{
	struct rds_connection *conn = inc->core.i_conn;

	rds_recv_incoming(conn, &conn->c_faddr, &conn->c_laddr, &inc->core, GFP_ATOMIC);
	if (rds_ib_inc_was_queued(&inc->core))
		rds_ib_inc_charge(rds_ib_conn_of(conn), inc);
	rds_inc_put(&inc->core);
}

/* This is the transport's inc_copy_to_user. Context: Process; may run twice at once. */
int rds_ib_inc_copy_to_user(struct rds_incoming *core, struct iov_iter *to)
{
	struct rds_ib_inc *inc = container_of(core, struct rds_ib_inc, core);
	size_t len = min_t(size_t, rds_ib_inc_len(inc), iov_iter_count(to));
	size_t copied = 0;

	if (rds_ib_inc_is_copied(inc))
		copied = copy_to_iter(inc->parts, len, to);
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

/* This is the transport's inc_free. Context: Any. */
void rds_ib_inc_free(struct rds_incoming *core)
{
	struct rds_ib_inc *inc = container_of(core, struct rds_ib_inc, core);
	struct rds_ib_conn *ic = rds_ib_conn_of(core->i_conn);
	s64 bytes = inc->charge;

	if (inc->in_share)
		rds_ib_port_uncharge(core, bytes);
	for (u32 i = 0; i < inc->nr_parts; i++)
		put_page(inc->parts[i].bv_page);
	kfree(inc);
	if (bytes) {
		percpu_counter_add_batch(&rds_ib_unread_bytes, -bytes, UNREAD_BATCH);
		rds_ib_conn_remove_unread(ic);
	}
}
