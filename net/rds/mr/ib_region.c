// SPDX-License-Identifier: GPL-2.0
/*
 * Memory regions as the socket layer asks for them, and when their keys die.
 *
 * RDS_FREE_MR and a close can kill a key only if they lead to free_mr, and for that the
 * socket's reference on the region must be the last. So messages lose theirs in
 * rds_ib_path_detach_regions(), and the receive path acts on a key's use itself, in
 * rds_ib_region_note_use(), before the socket layer would take a reference for that.
 */
#include <net/ipv6.h>

#include "ib_mr_priv.h"

bool rds_ib_regions_in_use __read_mostly;

/* The user's keys that are only retained for a stock peer's retry give way to a new one. */
static int rds_ib_region_check_share(const struct rds_ib_owner *owner, struct rds_ib_pool *pool,
				     u32 nr_pages)
{
	/* Only large regions free enough memory to matter. */
	struct rds_ib_pool *large = rds_ib_pool(pool->dev, RDS_IB_POOL_1M);

	for (;;) {
		int ret = rds_ib_owner_may_register(owner, pool, nr_pages);

		if ((!ret && rds_ib_pool_may_have_room(pool)) ||
		    !rds_ib_retain_evict(ret == -ENOMEM ? large : pool, owner))
			return ret;
		cond_resched();
	}
}

static void rds_ib_region_wait(struct rds_ib_mr *mr)
{
	rds_ib_count(mr_sleeps);
	mr->ops->wait(mr, false);
}

static struct rds_ib_mr *rds_ib_region_register_on(struct rds_ib_device *dev,
						   const struct rds_ib_address *addr,
						   const struct rds_ib_region_req *req,
						   const struct rds_ib_owner *owner)
{
	struct rds_ib_shard *shard = &rds_ib_pool_for(dev, req->len)->shards[rds_ib_my_shard()];
	bool pipelined = req->with_message && READ_ONCE(rds_ib_config.prefer_frmr);
	const struct rds_ib_mr_ops *ops = &rds_ib_fmr_ops;
	struct rds_ib_mr *mr;
	int access, ret;

	ret = rds_ib_loopback_prepare(rds_ib_shard_loopback(shard), addr);
	if (ret)
		return ERR_PTR(ret == -ENOMEM ? ret : -ENODEV);
	ret = rds_ib_region_check_share(owner, shard->pool, req->nr_pages);
	if (ret)
		return ERR_PTR(ret);
	access = rds_ib_atomics_access(dev, addr);
	if (access < 0)
		return ERR_PTR(access);
	if (pipelined || rds_ib_loopback_is_missing(dev))
		ops = &rds_ib_frmr_ops;
	mr = rds_ib_mr_register(shard, addr, ops, req, access);
	if (!IS_ERR(mr) && !pipelined && !ops->is_done(mr))
		rds_ib_region_wait(mr);
	return mr;
}

static struct rds_ib_mr *rds_ib_region_get_mr(const struct rds_ib_region_req *req,
					      const struct rds_ib_owner *owner)
{
	const struct sockaddr_in6 *bound = &req->rs->rs_bound_sin6;
	struct rds_ib_address addr = { bound->sin6_addr, bound->sin6_scope_id };
	struct rds_ib_device *dev = req->dev ?: rds_ib_device_get_by_address(&addr);
	struct rds_ib_mr *mr;

	if (!dev)
		return ERR_PTR(-ENODEV);
	mr = rds_ib_region_register_on(dev, &addr, req, owner);
	if (!req->dev)
		rds_ib_device_put(dev);
	return mr;
}

/**
 * rds_ib_region_register - give a socket a key for some of its program's memory
 * @req: the request
 * @key: receives the key
 *
 * If the region is queued on return, the caller must have a connection claim it soon, or
 * call rds_ib_region_post().
 *
 * Context: The program's system call; may sleep.
 * Return: the handle for the socket layer's other calls, or an ERR_PTR.
 */
struct rds_ib_mr *rds_ib_region_register(const struct rds_ib_region_req *req, u32 *key)
{
	struct rds_ib_owner *owner;
	struct rds_ib_mr *mr;

	if (req->needs_paging)
		return ERR_PTR(-EOPNOTSUPP);
	owner = rds_ib_owner_of(&req->rs->rs_sk);
	mr = owner ? rds_ib_region_get_mr(req, owner) : ERR_PTR(-ENOMEM);
	if (IS_ERR(mr))
		return mr;
	mr->use_once = req->flags & RDS_RDMA_USE_ONCE;
	mr->invalidate_on_use = req->flags & RDS_RDMA_INVALIDATE;
	mr->port = req->rs->rs_bound_sin6.sin6_port;
	mr->freed = false;
	if (!READ_ONCE(rds_ib_regions_in_use))
		WRITE_ONCE(rds_ib_regions_in_use, true);
	rds_ib_owner_add(owner, mr, &req->rs->rs_sk);
	*key = mr->key;
	return mr;
}

/* Tell whether a new region's REG_MR has yet to be posted. Context: Any. */
bool rds_ib_region_is_queued(const struct rds_ib_mr *mr)
{
	return READ_ONCE(mr->reg_state) == RDS_IB_REG_QUEUED;
}

/*
 * Post the REG_MR of a new region on its loopback QP, unless it has been posted. An adapter
 * runs it within microseconds. For any other case this sleeps. Context: Process.
 */
void rds_ib_region_post(struct rds_ib_mr *mr)
{
	if (rds_ib_device_has(mr->pool->dev, RDS_IB_QUIRK_COSTLY_POSTS) || !rds_ib_reg_post(mr))
		rds_ib_region_wait(mr);
}

/* Have the flush worker kill the key of a held region. Context: Any but hardirq; does not wait. */
void rds_ib_region_revoke(void *handle, bool at_once)
{
	rds_ib_shard_revoke(handle, at_once ? RDS_IB_MR_AT_ONCE : RDS_IB_MR_AFTER_GRACE);
}

/* This is the transport's sync_mr. Context: Process or softirq. */
void rds_ib_sync_mr(void *handle, int direction)
{
	/* For the CPU, rds_ib_region_note_use() has done that. */
	if (direction == DMA_TO_DEVICE)
		rds_ib_sync(handle, NULL, direction);
}

/* Sync the bytes that a peer on @dev is about to read, or has written. Context: BHs off. */
void rds_ib_region_sync(const struct rds_ib_device *dev, const struct rds_ib_query *part,
			enum dma_data_direction dir)
{
	struct rds_ib_mr *mr = rds_ib_mr_hold_by_key(part->key);

	if (!mr)
		return;
	if (mr->pool->dev == dev)
		rds_ib_sync(mr, part, dir);
	rds_ib_mr_unhold(mr);
}

/* The peer's operation is over, though stock may retry a READ. Return false for a wait. */
static bool rds_ib_region_end_use(struct rds_ib_mr *mr, const struct rds_ib_key_use *use)
{
	if (!use->has_notices)
		rds_ib_sync(mr, NULL, DMA_FROM_DEVICE);
	if (mr->use_once && mr->invalidate_on_use)
		return rds_ib_shard_kill_alone(mr, use->waiter);
	if (use->retained)
		rds_ib_retain(use->retained, mr, use->frame);
	else if (mr->use_once)
		rds_ib_shard_revoke(mr, RDS_IB_MR_AFTER_GRACE);
	return true;
}

/**
 * rds_ib_region_note_use - act on a message's news that the peer has used one of our keys
 * @hdr: the header of the message, which is delivered next
 * @use: where it has arrived
 *
 * The news stays in the header only for a use-once key, which the socket layer must forget.
 * Such a key is used up by a message to its own socket, and by no other message.
 *
 * Extensions that are not about keys are removed as well, because a socket layer that
 * does not know one would read its body as further extensions.
 *
 * Context: Softirq, or BHs off.
 * Return: true if the message may be delivered now; false if @use->waiter will be woken.
 */
bool rds_ib_region_note_use(struct rds_header *hdr, const struct rds_ib_key_use *use)
{
	struct rds_ib_extensions ext = rds_ib_extensions_read(hdr);
	struct rds_ib_mr *mr = ext.follows_op ? rds_ib_mr_hold_by_key(ext.op_key) : NULL;
	bool deliver = true;

	ext.follows_op = mr && mr->use_once && mr->port == hdr->h_dport &&
			 ipv6_addr_equal(&mr->addr.ip, use->local);
	if (mr) {
		if (ext.follows_op || !mr->use_once)
			deliver = rds_ib_region_end_use(mr, use);
		rds_ib_mr_unhold(mr);
	}
	rds_ib_extensions_write(&ext, hdr);
	return deliver;
}

/* Tell whether a socket holds the queried key on @dev, and it covers those bytes. Context: Any. */
bool rds_ib_region_allows(const struct rds_ib_device *dev, const struct rds_ib_query *query)
{
	struct rds_ib_mr *mr;
	bool allows;

	rcu_read_lock();
	mr = rds_ib_key_find(query->key);
	allows = mr && mr->pool->dev == dev && READ_ONCE(mr->state) == RDS_IB_MR_USED &&
		 !READ_ONCE(mr->stillborn) &&
		 rds_ib_query_is_within(query, READ_ONCE(mr->start), READ_ONCE(mr->end));
	rcu_read_unlock();
	return allows;
}

/**
 * rds_ib_free_mr - the transport's free_mr
 * @handle: the region; it passes to its pool
 * @invalidate: the key should be dead on return
 *
 * The socket layer does not say whether the caller may sleep. Only a system call waits for
 * the key to die. A kernel thread has no program to answer to, and may be the very thread
 * that has to replay the region's registration.
 *
 * Context: Process or softirq.
 */
void rds_ib_free_mr(void *handle, int invalidate)
{
	enum rds_ib_mr_deadline deadline = invalidate ? RDS_IB_MR_AT_ONCE : RDS_IB_MR_AFTER_GRACE;
	struct rds_ib_mr *mr = handle;
	struct rds_ib_shard *shard = mr->shard;

	if (invalidate && in_task() && !in_softirq() && !(current->flags & PF_KTHREAD)) {
		deadline = RDS_IB_MR_BY_CALLER;
		kref_get(&shard->pool->dev->kref);
	}
	rds_ib_key_return(mr);
	if (refcount_dec_if_one(&mr->holds)) {
		rds_ib_owner_release(mr, deadline);
	} else {
		rds_ib_retain_note_free(mr, deadline);
		rds_ib_mr_unhold(mr);
	}
	if (deadline == RDS_IB_MR_BY_CALLER) {
		rds_ib_shard_flush_urgent(shard);
		rds_ib_device_put_memory(shard->pool->dev);
	}
}

/**
 * rds_ib_flush_mrs - the transport's flush_mrs, for every close and for cookie 0
 *
 * On return the keys of closed sockets, and those that programs have freed, are dead. An
 * open socket's use-once key stays alive while it is retained for a stock peer.
 *
 * Context: Process; sleeps.
 */
void rds_ib_flush_mrs(void)
{
	struct rds_ib_device *dev;

	rds_ib_retain_flush();
	rds_ib_for_each_device(dev)
		for (int id = 0; id < RDS_IB_POOLS; id++)
			rds_ib_pool_flush(rds_ib_pool(dev, id));
}
