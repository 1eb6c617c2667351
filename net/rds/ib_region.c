// SPDX-License-Identifier: GPL-2.0
/*
 * Memory regions as the socket layer asks for them, and when their keys die.
 *
 * The socket layer calls free_mr only when no message refers to the region any
 * more, which a dead link can put off for ever. So a key is revoked without
 * waiting for that when its one use is over, and when its socket is closed.
 */
#include "ib_config.h"
#include "ib_conn.h"
#include "ib_device.h"
#include "ib_flush.h"
#include "ib_key.h"
#include "ib_owner.h"
#include "ib_region.h"
#include "ib_wire.h"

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
		ret = rds_ib_owner_may_register(&rs->rs_sk, rds_ib_pool_for(dev, len), nr_pages);
	if (ret)
		mr = ERR_PTR(ret);
	else
		mr = rds_ib_mr_register(dev, &addr, backend, sg, nr_pages, offset, len);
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
	/* Pairs with rds_ib_mr_sync_lasting(). */
	smp_store_release(&mr->lasting_key, mr->use_once ? 0 : mr->key);
	rds_ib_owner_add(mr, &rs->rs_sk, spare);
	*key = mr->key;
	return mr;
}

/* Another transport's receive path can name our keys too, with BHs off. */
static bool may_sleep(void)
{
	return in_task() && !in_softirq();
}

/**
 * rds_ib_sync_mr - the transport's sync_mr
 * @handle: the region
 * @direction: DMA_FROM_DEVICE means that a peer's operation on it is over, and
 *	that the message which says so is about to be delivered
 *
 * Context: sendmsg, a receive completion, or softirq. Sleeps in the first two
 * if the region is use-once and asks to be invalidated.
 */
void rds_ib_sync_mr(void *handle, int direction)
{
	struct rds_ib_mr *mr = handle;

	rds_ib_mr_sync(mr, direction);
	if (direction != DMA_FROM_DEVICE || !mr->use_once)
		return;
	rds_ib_mr_revoke(mr, mr->invalidate_on_use);
	if (mr->invalidate_on_use && may_sleep())
		rds_ib_pool_flush_urgent(mr->pool);
}

/**
 * rds_ib_region_take_use - act on a message's news of an operation, if its key lasts
 * @hdr: of a message that is delivered next; the news is then removed
 *
 * The socket layer would only call sync_mr, but would hold the region meanwhile.
 * An RDS_FREE_MR on another CPU would then return with the key alive.
 *
 * Extensions that are not about keys are removed as well. A socket layer that does
 * not know one would read its body as further extensions.
 *
 * Context: A receive completion.
 */
void rds_ib_region_take_use(struct rds_header *hdr)
{
	struct rds_ib_extensions ext;

	if (!hdr->h_exthdr[0])
		return;
	ext = rds_ib_extensions_read(hdr);
	if (ext.follows_op && rds_ib_mr_sync_lasting(ext.op_key))
		ext.follows_op = false;
	rds_ib_extensions_write(&ext, hdr);
}

/**
 * rds_ib_free_mr - the transport's free_mr
 * @handle: the region; it passes to its pool
 * @invalidate: the key should be dead on return
 *
 * Only a system call waits for that. A kernel thread may be the very one that
 * a registration needs in order to settle, and has no application to answer to.
 *
 * Context: Process or softirq.
 */
void rds_ib_free_mr(void *handle, int invalidate)
{
	struct rds_ib_mr *mr = handle;
	struct rds_ib_pool *pool = mr->pool;
	bool wait = invalidate && may_sleep() && !(current->flags & PF_KTHREAD);

	if (wait)
		kref_get(&pool->dev->kref);
	WRITE_ONCE(mr->lasting_key, 0);
	rds_ib_key_return(mr);
	rds_ib_owner_release(mr, invalidate);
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

	rds_ib_owners_revoke_closed();
	rds_ib_for_each_device(dev)
		for (int id = 0; id < RDS_IB_POOLS; id++)
			rds_ib_pool_flush(&dev->pools[id]);
}
