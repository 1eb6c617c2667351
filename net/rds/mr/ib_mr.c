// SPDX-License-Identifier: GPL-2.0
/*
 * What happens to one MR: it gets pages and a key, and loses them again.
 *
 * Two rules keep a peer from writing to memory that is no longer the program's. Pages are
 * unmapped and unpinned only after the key is known to be dead, by a successful LOCAL_INV
 * or by the MR's destruction. And neither of those is tried while a REG_MR is outstanding.
 */
#include <linux/hugetlb.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>

#include "ib_mr_priv.h"

static struct ib_device *rds_ib_mr_ib_device(const struct rds_ib_mr *mr)
{
	return mr->pool->dev->ib;
}

static int rds_ib_mr_create(struct rds_ib_mr *mr)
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
static void rds_ib_mr_drop_mm(struct rds_ib_mr *mr)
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
static struct rds_ib_mr *rds_ib_mr_get_with_key(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	for (u32 try = 0; try < RDS_IB_ROTATION; try++) {
		struct rds_ib_mr *mr = rds_ib_pool_get(pool, nr_pages);
		int ret;

		if (IS_ERR(mr))
			return mr;
		rds_ib_mr_drop_mm(mr);
		ret = (mr->ib ? 0 : rds_ib_mr_create(mr)) ?: rds_ib_key_issue(mr);
		if (!ret)
			return mr;
		rds_ib_pool_unget(mr);
		if (ret != -EEXIST)
			return ERR_PTR(ret);
	}
	return ERR_PTR(-EAGAIN);
}

/* Cut whole pages down to the caller's bytes, so that a peer reaches no others. */
static void rds_ib_sg_clip(struct scatterlist *sg, unsigned int nr_pages, u32 offset, u32 len)
{
	sg[nr_pages - 1].length = offset + len - (nr_pages - 1) * PAGE_SIZE;
	sg[0].offset = offset;
	sg[0].length -= offset;
}

static int rds_ib_mr_map(struct rds_ib_mr *mr, struct scatterlist *sg)
{
	int segments = rds_ib_map_sg(rds_ib_mr_ib_device(mr), sg, mr->nr_pages, DMA_BIDIRECTIONAL);

	if (!segments)
		return -ENOMEM;
	rds_ib_count(dma_region_maps);
	mr->sg = sg;
	/* A bounce buffer may move the bytes within their page, and the key would miss them. */
	if (offset_in_page(sg_dma_address(sg)) != sg->offset ||
	    ib_map_mr_sg(mr->ib, sg, segments, NULL, PAGE_SIZE) != segments)
		return -EINVAL;
	/* A cookie's offset counts from the start of the first page. */
	mr->ib->iova = sg->offset;
	return 0;
}

static void rds_ib_mr_unmap(struct rds_ib_mr *mr)
{
	rds_ib_unmap_sg(rds_ib_mr_ib_device(mr), mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL);
	rds_ib_count(dma_region_unmaps);
}

static void rds_ib_mr_prepare_wrs(struct rds_ib_mr *mr)
{
	/* Stock makes every region writable whatever its flags say, and programs rely on that. */
	int access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE;
	unsigned int atomics = READ_ONCE(mr->pool->dev->loopback.atomics);

	/* Until the probe has an answer, the device's claim to have atomics is believed. */
	if (!atomics || (atomics & RDS_IB_ATOMICS_PLAIN))
		access |= IB_ACCESS_REMOTE_ATOMIC;
	mr->reg = (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = mr->ib,
		.key = mr->key,
		.access = access,
	};
	mr->invalidate = (struct ib_send_wr){
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = mr->key,
	};
	mr->invalidated = false;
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
	rds_ib_pool_unget(mr);
}

/**
 * rds_ib_mr_register - make pinned memory reachable by peers
 * @dev: the device, of which the caller is a user, with its loopback QP prepared
 * @addr: an address of the device, should the registration need a QP of its own
 * @ops: the backend
 * @sg: a kmalloc array of whole pinned pages; the MR's on success
 * @nr_pages: its length
 * @offset: of the region's first byte in the first page
 * @len: of the region
 *
 * Context: Process; may sleep.
 * Return: the MR, whose key is mr->key, or an ERR_PTR. The caller gives it up with
 * rds_ib_key_return() and then rds_ib_pool_put().
 */
struct rds_ib_mr *rds_ib_mr_register(struct rds_ib_device *dev, const struct rds_ib_address *addr,
				     const struct rds_ib_mr_ops *ops, struct scatterlist *sg,
				     unsigned int nr_pages, u32 offset, u32 len)
{
	struct rds_ib_pool *pool = rds_ib_pool_for(dev, len);
	struct rds_ib_mr *mr;
	int ret;

	if (nr_pages > pool->max_pages)
		return ERR_PTR(-EMSGSIZE);
	mr = rds_ib_mr_get_with_key(pool, nr_pages);
	if (IS_ERR(mr))
		return mr;
	mr->ops = ops;
	mr->addr = *addr;
	mr->remaps++;
	WRITE_ONCE(mr->start, offset);
	WRITE_ONCE(mr->end, offset + len);
	rds_ib_mr_prepare_wrs(mr);
	rds_ib_sg_clip(sg, nr_pages, offset, len);

	ret = rds_ib_mr_map(mr, sg) ?: ops->reg(mr);
	if (ret) {
		rds_ib_mr_abort(mr);
		return ERR_PTR(ret);
	}
	rds_ib_mr_account(mr);
	rds_ib_mr_trace(register, mr);
	rds_ib_pool_count(pool, used);
	return mr;
}

/**
 * rds_ib_mr_sync - hand a region's bytes to the CPU or to the device
 * @mr: a held MR; nothing happens if it has been revoked
 * @dir: DMA_FROM_DEVICE for the CPU
 *
 * Context: Process or softirq. Takes the pool's lock, which keeps the pages mapped.
 */
void rds_ib_mr_sync(struct rds_ib_mr *mr, enum dma_data_direction dir)
{
	if (READ_ONCE(mr->state) != RDS_IB_MR_USED)
		return;
	spin_lock_bh(&mr->pool->lock);
	if (mr->state == RDS_IB_MR_USED) {
		struct device *dma = rds_ib_mr_ib_device(mr)->dma_device;

		rds_ib_count(dma_region_syncs);
		if (dma && dir == DMA_FROM_DEVICE)
			dma_sync_sg_for_cpu(dma, mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL);
		else if (dma)
			dma_sync_sg_for_device(dma, mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL);
	}
	spin_unlock_bh(&mr->pool->lock);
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
 * @mrs: a pool's dying list, not empty and no longer than rds_ib_loopback_depth()
 *
 * This cannot fail: an MR that cannot be invalidated is destroyed.
 *
 * Context: Process; sleeps. The pool's flush lock is held.
 */
void rds_ib_mr_kill_batch(struct list_head *mrs)
{
	struct rds_ib_mr *mr = list_first_entry(mrs, struct rds_ib_mr, node);
	struct rds_ib_pool *pool = mr->pool;
	struct ib_send_wr *chain = NULL;
	bool failed;

	lockdep_assert_held(&pool->flush_lock);
	list_for_each_entry_reverse(mr, mrs, node) {
		mr->ops->wait(mr);
		if (!mr->needs_destroy && !mr->invalidated) {
			mr->invalidate.next = chain;
			chain = &mr->invalidate;
		}
	}
	failed = chain && rds_ib_loopback_run(pool->dev, chain);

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
 * @done: is called with @mr->invalidation, and must call rds_ib_mr_finish_kill()
 *
 * Context: The pool's lock is held.
 * Return: false if nothing was posted, and the MR needs rds_ib_mr_kill_batch().
 */
bool rds_ib_mr_start_kill(struct rds_ib_mr *mr, void (*done)(struct rds_ib_loopback_req *, int))
{
	if (!mr->ops->is_done(mr) || mr->needs_destroy)
		return false;
	mr->invalidation.done = done;
	return rds_ib_loopback_post(mr->pool->dev, &mr->invalidate, &mr->invalidation);
}

/* Dirtying a file's page takes locks that softirq must not. Anonymous and shared memory do not. */
static bool rds_ib_try_dirty(struct page *page)
{
	struct folio *folio = page_folio(page);

	if (folio_test_dirty(folio))
		return true;
	if (!(folio_test_swapbacked(folio) || folio_test_hugetlb(folio)) || !folio_trylock(folio))
		return false;
	folio_mark_dirty(folio);
	folio_unlock(folio);
	return true;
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
	for (unsigned int i = 0; i < mr->nr_pages; i++)
		if (!rds_ib_try_dirty(sg_page(&mr->sg[i])))
			return false;
	rds_ib_mr_unpin(mr, false);
	return true;
}
