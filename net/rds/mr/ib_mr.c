// SPDX-License-Identifier: GPL-2.0
/*
 * What happens to one MR: it gets pages and a key, and loses them again.
 *
 * Two rules keep a peer from writing to memory that is no longer the program's. Pages are
 * unmapped and unpinned only after the key is known to be dead, by a successful LOCAL_INV
 * or by the MR's destruction. And neither of those is tried while a REG_MR is outstanding.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/sched/mm.h>

#include "ib_mr_priv.h"

static struct ib_device *rds_ib_mr_ib_device(const struct rds_ib_mr *mr)
{
	return mr->pool->dev->ib;
}

/* Give a new entry its MR, which an adapter's firmware makes. Context: Process; may sleep. */
int rds_ib_mr_create(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;
	struct ib_mr *ib = ib_alloc_mr(pool->dev->pd, IB_MR_TYPE_MEM_REG, pool->max_pages);

	if (IS_ERR(ib))
		return -ENOMEM;
	mr->ib = ib;
	rds_ib_pool_count(pool, alloc);
	return 0;
}

/* mmdrop() is not safe in softirq, so an MR that was unpinned there keeps its mm until this. */
void rds_ib_mr_drop_mm(struct rds_ib_mr *mr)
{
	if (mr->mm)
		mmdrop(mr->mm);
	mr->mm = NULL;
}

/**
 * rds_ib_mr_destroy - give an MR back to the device, which kills its key
 * @mr: an MR that the caller has to itself, with no work request outstanding
 *
 * The entry stays in its pool. An MR that has been destroyed before is left alone.
 *
 * Context: Process; may sleep.
 */
void rds_ib_mr_destroy(struct rds_ib_mr *mr)
{
	if (!mr->ib)
		return;
	rds_ib_mr_trace(destroy, mr);
	/* If the key may have survived, it is safer to leak the pages than to free them. */
	if (WARN_ON_ONCE(ib_dereg_mr(mr->ib)))
		mr->sg = NULL;
	mr->ib = NULL;
	if (!mr->sg)
		rds_ib_mr_drop_mm(mr);
	rds_ib_pool_count(mr->pool, free);
}

/* One MR may have no fresh key left, but not all MRs of a rotation. */
static struct rds_ib_mr *rds_ib_mr_get_with_key(struct rds_ib_shard *shard, unsigned int nr_pages)
{
	for (u32 try = 0; try < 2 * RDS_IB_ROTATION; try++) {
		struct rds_ib_mr *mr = rds_ib_pool_get(shard, nr_pages, try);
		int ret;

		if (IS_ERR(mr))
			return mr;
		ret = rds_ib_key_issue(mr);
		if (!ret)
			return mr;
		rds_ib_shard_unget(mr);
		if (ret != -EEXIST)
			return ERR_PTR(ret);
	}
	return ERR_PTR(-EAGAIN);
}

/* Give the device's MR just the region's bytes of @sg, so that a peer reaches no others. */
static bool rds_ib_mr_describe(struct rds_ib_mr *mr, struct scatterlist *sg)
{
	struct rds_ib_cursor first = { .sg = sg, .left = mr->end };

	rds_ib_cursor_skip(&first, mr->start);
	if (rds_ib_map_mr(mr->pool->dev, mr->ib, &first, first.left) != first.left)
		return false;
	/* A cookie's offset counts from the start of the first page. */
	mr->ib->iova = mr->start;
	return true;
}

/* Whole pages are mapped, because a bounce buffer would move a part within its page. */
static int rds_ib_mr_map(struct rds_ib_mr *mr, struct scatterlist *sg)
{
	if (!rds_ib_map_sg(rds_ib_mr_ib_device(mr), sg, mr->nr_pages, DMA_BIDIRECTIONAL,
			   DMA_ATTR_SKIP_CPU_SYNC))
		return -ENOMEM;
	rds_ib_count(dma_region_maps);
	mr->sg = sg;
	if (!rds_ib_mr_describe(mr, mr->sg))
		return -ENOMEM;
	return rds_ib_sync_init(mr);
}

/* A sync here would overwrite what the program has written since it got the buffer back. */
static void rds_ib_mr_unmap(struct rds_ib_mr *mr)
{
	rds_ib_unmap_sg(rds_ib_mr_ib_device(mr), mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL,
			DMA_ATTR_SKIP_CPU_SYNC);
	rds_ib_count(dma_region_unmaps);
	kvfree(mr->snapshot);
	mr->snapshot = NULL;
}

static void rds_ib_mr_prepare_wrs(struct rds_ib_mr *mr, int access)
{
	mr->reg = (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = mr->ib,
		.key = mr->key,
		/* Programs rely on stock making every region writable, whatever its flags. */
		.access = access | IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ |
			  IB_ACCESS_REMOTE_WRITE,
	};
	mr->invalidate = (struct ib_send_wr){
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = mr->key,
	};
	mr->invalidated = false;
	WRITE_ONCE(mr->stillborn, false);
}

/**
 * rds_ib_mr_prepare_replay - get ready to post a REG_MR again that may or may not have run
 * @mr: its MR, which is destroyed after this use
 *
 * Context: Process; may sleep.
 * Return: false if there is no memory.
 */
bool rds_ib_mr_prepare_replay(struct rds_ib_mr *mr)
{
	struct scatterlist *sg;
	bool described;

	mr->needs_destroy = true;
	mr->reg.wr.next = NULL;
	/* Other drivers must not be given a new list, since the key may be alive. */
	if (!rds_ib_device_has(mr->pool->dev, RDS_IB_QUIRK_REG_SPOILS_PAGES))
		return true;
	/* A sync may be reading the scatterlist, which rds_ib_map_mr() changes for a moment. */
	sg = kmemdup(mr->sg, array_size(mr->nr_pages, sizeof(*sg)), GFP_KERNEL);
	described = sg && rds_ib_mr_describe(mr, sg);
	kfree(sg);
	return described;
}

/* Note that no replay can be made. A query is then refused, and the peer stops trying the key. */
void rds_ib_mr_give_up(struct rds_ib_mr *mr)
{
	pr_warn_ratelimited("%s does no work: peers may find a new key dead\n",
			    dev_name(&rds_ib_mr_ib_device(mr)->dev));
	mr->needs_destroy = true;
	WRITE_ONCE(mr->stillborn, true);
}

/* Show the pages in the process's VmPin. A kernel thread has no mm. */
static void rds_ib_mr_account(struct rds_ib_mr *mr)
{
	mr->mm = current->mm;
	if (!mr->mm)
		return;
	mmgrab(mr->mm);
	atomic64_add(mr->nr_pages, &mr->mm->pinned_vm);
}

/* Undo a failed registration. The pages go back to the caller, so the key must die now. */
static void rds_ib_mr_abort(struct rds_ib_mr *mr)
{
	if (mr->needs_destroy)
		rds_ib_mr_destroy(mr);
	if (mr->sg)
		rds_ib_mr_unmap(mr);
	mr->sg = NULL;
	rds_ib_key_return(mr);
	rds_ib_shard_unget(mr);
}

static bool rds_ib_mr_fits(const struct rds_ib_pool *pool, const struct rds_ib_region_req *req)
{
	u32 page_size = pool->dev->caps.page_size;

	if (req->offset % page_size + req->len <= pool->max_pages * page_size)
		return true;
	pr_warn_ratelimited("%s: a region of %u bytes is over the limit of %u pages of %u bytes\n",
			    dev_name(&pool->dev->ib->dev), req->len, pool->max_pages, page_size);
	return false;
}

/**
 * rds_ib_mr_register - make pinned memory reachable by peers
 * @shard: of a pool of whose device the caller is a user, with its loopback prepared
 * @addr: an address of the device, should the registration need a QP of its own
 * @ops: the backend
 * @req: the pages, which pass to the MR on success, and the bytes in them
 * @access: rights beyond READ and WRITE
 *
 * Context: Process; may sleep.
 * Return: the MR, whose key is mr->key, or an ERR_PTR. The caller gives it up with
 * rds_ib_key_return() and then rds_ib_shard_put().
 */
struct rds_ib_mr *rds_ib_mr_register(struct rds_ib_shard *shard, const struct rds_ib_address *addr,
				     const struct rds_ib_mr_ops *ops,
				     const struct rds_ib_region_req *req, int access)
{
	struct rds_ib_pool *pool = shard->pool;
	struct rds_ib_mr *mr;
	int ret;

	if (!rds_ib_mr_fits(pool, req))
		return ERR_PTR(-EMSGSIZE);
	mr = rds_ib_mr_get_with_key(shard, req->nr_pages);
	if (IS_ERR(mr))
		return mr;
	mr->ops = ops;
	mr->addr = *addr;
	WRITE_ONCE(mr->start, req->offset);
	WRITE_ONCE(mr->end, req->offset + req->len);
	rds_ib_mr_prepare_wrs(mr, access);

	ret = rds_ib_mr_map(mr, req->sg) ?: ops->reg(mr);
	if (ret) {
		rds_ib_mr_abort(mr);
		return ERR_PTR(ret);
	}
	rds_ib_mr_account(mr);
	rds_ib_mr_trace(register, mr);
	rds_ib_pool_count(pool, used);
	return mr;
}

static bool rds_ib_mr_can_invalidate(const struct rds_ib_mr *mr)
{
	const struct rds_ib_device *dev = mr->pool->dev;

	return !mr->needs_destroy && !rds_ib_device_has(dev, RDS_IB_QUIRK_NO_LOCAL_INV) &&
	       !rds_ib_loopback_is_missing(dev);
}

/* Unmap and unpin the pages of a dead key. With @make_dirty this may sleep. */
static void rds_ib_mr_unpin(struct rds_ib_mr *mr, bool make_dirty)
{
	rds_ib_mr_trace(dead, mr);
	rds_ib_mr_unmap(mr);
	for (unsigned int i = 0; i < mr->nr_pages; i++) {
		struct page *page = sg_page(&mr->sg[i]);

		unpin_user_pages_dirty_lock(&page, 1, make_dirty);
	}
	if (mr->mm)
		atomic64_sub(mr->nr_pages, &mr->mm->pinned_vm);
	kfree(mr->sg);
	mr->sg = NULL;
	rds_ib_mr_trace(unpin, mr);
}

/**
 * rds_ib_mr_kill_batch - kill the keys of some MRs with one chain, and unpin their pages
 * @mrs: a shard's dying list, not empty and no longer than rds_ib_loopback_depth()
 *
 * This cannot fail: an MR that cannot be invalidated is destroyed.
 *
 * Context: Process; sleeps. The shard's flush lock is held.
 */
void rds_ib_mr_kill_batch(struct list_head *mrs)
{
	struct rds_ib_mr *mr = list_first_entry(mrs, struct rds_ib_mr, node);
	struct rds_ib_shard *shard = mr->shard;
	struct ib_send_wr *chain = NULL;
	bool failed;

	lockdep_assert_held(&shard->flush_lock);
	list_for_each_entry_reverse(mr, mrs, node) {
		mr->ops->wait(mr, true);
		if (mr->invalidated)
			continue;
		if (rds_ib_mr_can_invalidate(mr)) {
			mr->invalidate.next = chain;
			chain = &mr->invalidate;
		} else {
			mr->needs_destroy = true;
		}
	}
	failed = chain && rds_ib_loopback_run(rds_ib_shard_loopback(shard), chain);

	list_for_each_entry(mr, mrs, node) {
		if (failed || mr->needs_destroy)
			rds_ib_mr_destroy(mr);
		if (mr->sg)
			rds_ib_mr_unpin(mr, true);
		rds_ib_mr_drop_mm(mr);
	}
}

/**
 * rds_ib_mr_start_kill - post the LOCAL_INV of one MR, without waiting for it
 * @mr: an MR that has just been released
 * @done: is called with @mr->req, and must call rds_ib_mr_finish_kill()
 *
 * Context: The shard's lock is held.
 * Return: false if nothing was posted, and the MR needs rds_ib_mr_kill_batch().
 */
bool rds_ib_mr_start_kill(struct rds_ib_mr *mr, void (*done)(struct rds_ib_loopback_req *, int))
{
	if (!mr->ops->is_done(mr) || !rds_ib_mr_can_invalidate(mr))
		return false;
	mr->req.done = done;
	mr->req.length = 1;
	return !rds_ib_loopback_post(rds_ib_shard_loopback(mr->shard), &mr->invalidate, &mr->req);
}

/**
 * rds_ib_mr_finish_kill - unpin the pages after rds_ib_mr_start_kill(), if that needs no sleep
 * @mr: the MR, which the caller has to itself
 * @err: how its LOCAL_INV has ended
 *
 * Context: Process or softirq.
 * Return: false if the MR still needs rds_ib_mr_kill_batch().
 */
bool rds_ib_mr_finish_kill(struct rds_ib_mr *mr, int err)
{
	if (err) {
		mr->needs_destroy = true;
		return false;
	}
	mr->invalidated = true;
	if (!rds_ib_try_dirty(mr->sg, mr->nr_pages))
		return false;
	rds_ib_mr_unpin(mr, false);
	return true;
}
