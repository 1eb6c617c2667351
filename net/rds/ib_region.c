// SPDX-License-Identifier: GPL-2.0
/*
 * Memory regions as the socket layer asks for them, and when their keys die.
 *
 * RDS_FREE_MR and a close can kill a key only if they lead to free_mr, for which
 * the socket's hold on the region must be the last. So messages lose theirs in
 * ib_detach.c, and the receive path acts on a key's use before the socket layer
 * would take one.
 */
#include <net/ipv6.h>

#include "ib_config.h"
#include "ib_detach.h"
#include "ib_device.h"
#include "ib_endpoint.h"
#include "ib_flush.h"
#include "ib_key.h"
#include "ib_owner.h"
#include "ib_region.h"
#include "ib_stats.h"

/* The user's keys that are only kept for a stock peer's retry give way to a new one. */
static int check_share(const struct sock *sk, struct rds_ib_pool *pool, u32 nr_pages)
{
	/* Only large regions free enough memory to matter. */
	struct rds_ib_pool *large = &pool->dev->pools[RDS_IB_POOL_1M];

	for (;;) {
		int ret = rds_ib_owner_may_register(sk, pool, nr_pages);

		if ((!ret && rds_ib_pool_may_have_room(pool)) ||
		    !rds_ib_retry_give_way(ret == -ENOMEM ? large : pool, sk))
			return ret;
		cond_resched();
	}
}

static struct rds_ib_mr *register_for(struct rds_sock *rs, struct rds_connection *conn,
				      struct scatterlist *sg, u32 nr_pages, u32 offset, u32 len)
{
	struct rds_ib_address addr = {
		.ip = rs->rs_bound_sin6.sin6_addr,
		.scope = rs->rs_bound_sin6.sin6_scope_id,
	};
	const struct rds_ib_mr_backend *backend = &rds_ib_fmr_backend;
	struct rds_ib_device *dev = NULL;
	struct rds_ib_mr *mr;
	int ret;

	if (conn) {
		dev = rds_ib_conn_enter_device(rds_ib_conn_of(conn));
		if (READ_ONCE(rds_ib_config.prefer_frmr))
			backend = &rds_ib_frmr_backend;
	}
	dev = dev ?: rds_ib_device_enter_by_address(&addr);
	if (!dev)
		return ERR_PTR(-ENODEV);
	ret = rds_ib_loopback_prepare(dev, &addr);
	if (ret)
		ret = ret == -ENOMEM ? ret : -ENODEV;
	else
		ret = check_share(&rs->rs_sk, rds_ib_pool_for(dev, len), nr_pages);
	if (ret)
		mr = ERR_PTR(ret);
	else
		mr = rds_ib_mr_register(dev, &addr, backend, sg, nr_pages, offset, len);
	/* No message will take the REG_MR along soon, and the key may go some other way. */
	if (!IS_ERR(mr) && backend->settle && !rds_ib_conn_is_prompt(rds_ib_conn_of(conn))) {
		rds_ib_count(mr_sleeps);
		backend->settle(mr);
	}
	rds_ib_device_leave(dev);
	return mr;
}

/**
 * rds_ib_get_mr - the transport's get_mr
 * @sg: whole pinned pages; ours on success
 * @nr_pages: how many
 * @rs: the socket, which is bound
 * @key: receives the key. It lies in the socket layer's struct rds_mr
 * @conn: for RDS_CMSG_RDMA_MAP, the message's connection, in any state
 * @start: the region's user address
 * @len: its length
 * @needs_paging: the memory cannot be pinned
 *
 * Context: Process; may sleep.
 * Return: a handle for the other calls, or an ERR_PTR.
 */
void *rds_ib_get_mr(struct scatterlist *sg, unsigned long nr_pages, struct rds_sock *rs, u32 *key,
		    struct rds_connection *conn, u64 start, u64 len, int needs_paging)
{
	const struct rds_mr *request = container_of(key, struct rds_mr, r_key);
	struct rds_ib_owner *spare;
	struct rds_ib_mr *mr;

	if (needs_paging)
		return ERR_PTR(-EOPNOTSUPP);
	spare = rds_ib_owner_alloc();
	if (!spare)
		return ERR_PTR(-ENOMEM);
	mr = register_for(rs, conn, sg, nr_pages, offset_in_page(start), len);
	if (IS_ERR(mr)) {
		kfree(spare);
		return mr;
	}
	mr->use_once = request->r_use_once;
	mr->invalidate_on_use = request->r_invalidate;
	mr->port = rs->rs_bound_sin6.sin6_port;
	mr->freed = false;
	rds_ib_detach_begin();
	rds_ib_owner_add(mr, &rs->rs_sk, spare);
	*key = mr->key;
	return mr;
}

/* The transport's sync_mr. Context: sendmsg, a receive completion, or softirq. */
void rds_ib_sync_mr(void *handle, int direction)
{
	rds_ib_mr_sync(handle, direction);
}

/* The peer's operation on this region is over, though stock may still retry a READ. */
static void end_use(struct rds_ib_endpoint *ep, struct rds_ib_mr *mr)
{
	rds_ib_mr_sync(mr, DMA_FROM_DEVICE);
	if (mr->use_once && mr->invalidate_on_use) {
		rds_ib_mr_revoke(mr, true);
		rds_ib_pool_flush_urgent(mr->pool);
	} else if (!ep->fast) {
		rds_ib_retry_keep(&ep->rx.retries, mr, ep->rx.frames);
	} else if (mr->use_once) {
		rds_ib_mr_revoke(mr, false);
	}
}

/**
 * rds_ib_region_take_use - act on a message's news of an operation
 * @ep: the endpoint that has brought it
 * @hdr: of the message, which is delivered next
 *
 * The news is left in the header only for a use-once key, which the socket layer must
 * forget. Such a key is used up by a message to its own socket, and by no other.
 *
 * Extensions that are not about keys are removed as well. A socket layer that does
 * not know one would read its body as further extensions.
 *
 * Context: A receive completion. Sleeps if a use-once key asks to be invalidated.
 */
void rds_ib_region_take_use(struct rds_ib_endpoint *ep, struct rds_header *hdr)
{
	struct rds_ib_extensions ext;
	struct rds_ib_mr *mr;

	if (!hdr->h_exthdr[0])
		return;
	ext = rds_ib_extensions_read(hdr);
	mr = ext.follows_op ? rds_ib_owner_get(ext.op_key) : NULL;
	ext.follows_op = mr && mr->use_once && mr->port == hdr->h_dport &&
			 ipv6_addr_equal(&mr->addr.ip, &ep->conn->local);
	if (mr) {
		if (ext.follows_op || !mr->use_once)
			end_use(ep, mr);
		rds_ib_owner_put(mr);
	}
	rds_ib_extensions_write(&ext, hdr);
}

/**
 * rds_ib_free_mr - the transport's free_mr
 * @handle: the region; it passes to its pool
 * @invalidate: the key should be dead on return
 *
 * Only a system call waits for that. A kernel thread may be the very one that
 * a registration needs in order to settle, and has no application to answer to.
 * Another transport's receive path can name our keys too, with BHs off.
 *
 * Context: Process or softirq.
 */
void rds_ib_free_mr(void *handle, int invalidate)
{
	struct rds_ib_mr *mr = handle;
	struct rds_ib_pool *pool = mr->pool;
	bool wait = invalidate && in_task() && !in_softirq() && !(current->flags & PF_KTHREAD);

	if (wait)
		kref_get(&pool->dev->kref);
	rds_ib_key_return(mr);
	if (refcount_dec_if_one(&mr->holds)) {
		rds_ib_owner_release(mr, invalidate);
	} else {
		rds_ib_retry_free(mr, invalidate);
		rds_ib_owner_put(mr);
	}
	if (wait) {
		rds_ib_pool_flush_urgent(pool);
		rds_ib_device_put(pool->dev);
	}
}

/**
 * rds_ib_flush_mrs - the transport's flush_mrs, for every close and for cookie 0
 *
 * On return the keys of all regions freed so far, and of all closed sockets, are dead.
 *
 * Context: Process; sleeps.
 */
void rds_ib_flush_mrs(void)
{
	struct rds_ib_device *dev;

	rds_ib_retry_revoke_unwanted();
	rds_ib_for_each_device(dev)
		for (int id = 0; id < RDS_IB_POOLS; id++)
			rds_ib_pool_flush(&dev->pools[id]);
}
