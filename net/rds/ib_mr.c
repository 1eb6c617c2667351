// SPDX-License-Identifier: GPL-2.0
/*
 * What happens to one MR: it gets pages and a key, and loses them again.
 *
 * The order is the point. Pages are unmapped and unpinned only after the key
 * is known to be dead, by a successful LOCAL_INV or by the MR's destruction;
 * and neither is tried while its REG_MR is outstanding.
 */
#include <linux/mm.h>
#include <linux/sched/mm.h>

#include "ib_device.h"
#include "ib_flush.h"
#include "ib_key.h"
#include "ib_stats.h"
#include "ib_trace.h"
#include "ib_verbs.h"

static struct ib_device *device_of(const struct rds_ib_mr *mr)
{
	return mr->pool->dev->ib;
}

static int create(struct rds_ib_mr *mr)
{
	struct rds_ib_pool *pool = mr->pool;
	struct ib_mr *ib = ib_alloc_mr(pool->dev->pd, IB_MR_TYPE_MEM_REG, pool->max_pages);

	if (IS_ERR(ib))
		return -ENOMEM;
	mr->ib = ib;
	rds_ib_pool_count(pool, alloc);
	return 0;
}

/**
 * rds_ib_mr_destroy - give an MR back to the device, which kills its key
 * @mr: an MR that the caller has to itself, with no work request outstanding
 *
 * The entry stays in its pool. An MR that has no @ib any more is left alone.
 *
 * Context: Process; may sleep.
 */
void rds_ib_mr_destroy(struct rds_ib_mr *mr)
{
	if (!mr->ib)
		return;
	trace_rds_ib_mr_destroy(mr);
	/* If the key may have survived, leaking the pages is the lesser evil. */
	if (WARN_ON_ONCE(ib_dereg_mr(mr->ib)))
		mr->sg = NULL;
	mr->ib = NULL;
	rds_ib_pool_count(mr->pool, free);
}

/* An MR may have no fresh key left, but not all of a rotation can. */
static struct rds_ib_mr *get_with_key(struct rds_ib_pool *pool, unsigned int nr_pages)
{
	for (u32 try = 0; try < RDS_IB_ROTATION; try++) {
		struct rds_ib_mr *mr = rds_ib_mr_get(pool, nr_pages);
		int ret;

		if (IS_ERR(mr))
			return mr;
		ret = (mr->ib ? 0 : create(mr)) ?: rds_ib_key_issue(mr);
		if (!ret)
			return mr;
		rds_ib_mr_unget(mr);
		if (ret != -EEXIST)
			return ERR_PTR(ret);
	}
	return ERR_PTR(-EAGAIN);
}

/* Cut whole pages down to the caller's bytes, so that a peer reaches no others. */
static void clip(struct scatterlist *sg, unsigned int nr_pages, u32 offset, u32 len)
{
	sg[nr_pages - 1].length = offset + len - (nr_pages - 1) * PAGE_SIZE;
	sg[0].offset = offset;
	sg[0].length -= offset;
}

static int map(struct rds_ib_mr *mr, struct scatterlist *sg)
{
	int segments = rds_ib_map_sg(device_of(mr), sg, mr->nr_pages, DMA_BIDIRECTIONAL);

	if (!segments)
		return -ENOMEM;
	rds_ib_count(dma_region_maps);
	mr->sg = sg;
	/* A bounce buffer may move the bytes within their page, and the key would miss them. */
	if (offset_in_page(sg_dma_address(sg)) != sg->offset ||
	    ib_map_mr_sg(mr->ib, sg, segments, NULL, PAGE_SIZE) != segments)
		return -EINVAL;
	/* Cookies count from the start of the first page. */
	mr->ib->iova = sg->offset;
	return 0;
}

static void unmap(struct rds_ib_mr *mr)
{
	rds_ib_unmap_sg(device_of(mr), mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL);
	rds_ib_count(dma_region_unmaps);
}

static void prepare_requests(struct rds_ib_mr *mr)
{
	/* Writable whatever the program's flags say: with stock, programs rely on it. */
	int access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE;
	unsigned int atomics = READ_ONCE(mr->pool->dev->loopback.atomics);

	/* Until a trial has shown otherwise, the device is taken at its word. */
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
}

/* In the VmPin of the process, until unpin(). A kernel thread has none. */
static void show_as_pinned(struct rds_ib_mr *mr)
{
	mr->mm = current->mm;
	if (!mr->mm)
		return;
	mmgrab(mr->mm);
	atomic64_add(mr->nr_pages, &mr->mm->pinned_vm);
}

/* Undo a failed registration. The pages go back to the caller, so the key dies now. */
static void abandon(struct rds_ib_mr *mr)
{
	if (mr->doubtful)
		rds_ib_mr_destroy(mr);
	if (mr->sg)
		unmap(mr);
	mr->sg = NULL;
	rds_ib_key_return(mr);
	rds_ib_mr_unget(mr);
}

/**
 * rds_ib_mr_register - make pinned memory reachable by peers
 * @dev: the device, entered, its loopback QP prepared
 * @addr: an address of the device, should the registration need a QP of its own
 * @backend: how to register
 * @sg: a kmalloc array of whole pinned pages; the MR's on success
 * @nr_pages: its length
 * @offset: of the region's first byte in the first page
 * @len: of the region
 *
 * Context: Process; may sleep.
 * Return: the MR, whose key is mr->key, or an ERR_PTR. The caller gives it up
 * with rds_ib_key_return() and then rds_ib_mr_put().
 */
struct rds_ib_mr *rds_ib_mr_register(struct rds_ib_device *dev, const struct rds_ib_address *addr,
				     const struct rds_ib_mr_backend *backend,
				     struct scatterlist *sg, unsigned int nr_pages,
				     u32 offset, u32 len)
{
	struct rds_ib_pool *pool = rds_ib_pool_for(dev, len);
	struct rds_ib_mr *mr;
	int ret;

	if (nr_pages > pool->max_pages)
		return ERR_PTR(-EMSGSIZE);
	mr = get_with_key(pool, nr_pages);
	if (IS_ERR(mr))
		return mr;
	mr->backend = backend;
	mr->addr = *addr;
	mr->remaps++;
	WRITE_ONCE(mr->start, offset);
	WRITE_ONCE(mr->end, offset + len);
	prepare_requests(mr);
	clip(sg, nr_pages, offset, len);

	ret = map(mr, sg) ?: backend->reg(mr);
	if (ret) {
		abandon(mr);
		return ERR_PTR(ret);
	}
	show_as_pinned(mr);
	trace_rds_ib_mr_register(mr);
	rds_ib_pool_count(pool, used);
	return mr;
}

/**
 * rds_ib_mr_sync - hand a region's bytes to the CPU or to the device
 * @mr: a held MR; nothing happens if it was revoked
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
		struct device *dma = device_of(mr)->dma_device;

		rds_ib_count(dma_region_syncs);
		if (dma && dir == DMA_FROM_DEVICE)
			dma_sync_sg_for_cpu(dma, mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL);
		else if (dma)
			dma_sync_sg_for_device(dma, mr->sg, mr->nr_pages, DMA_BIDIRECTIONAL);
	}
	spin_unlock_bh(&mr->pool->lock);
}

/**
 * rds_ib_mr_allows - tell whether a peer's operation would be accepted
 * @dev: the device that it would arrive on
 * @key: its key, which may be any value
 * @addr: its first byte
 * @len: its length
 *
 * Context: Any.
 * Return: whether a socket holds that key, and it covers those bytes.
 */
bool rds_ib_mr_allows(const struct rds_ib_device *dev, u32 key, u64 addr, u32 len)
{
	struct rds_ib_mr *mr;
	bool allows = false;

	rcu_read_lock();
	mr = rds_ib_key_find(key);
	if (mr && mr->pool->dev == dev && READ_ONCE(mr->state) == RDS_IB_MR_USED) {
		u32 end = READ_ONCE(mr->end);

		allows = addr >= READ_ONCE(mr->start) && addr <= end && len <= end - addr;
	}
	rcu_read_unlock();
	return allows;
}

static void unpin(struct rds_ib_mr *mr)
{
	might_sleep();
	unmap(mr);
	for (unsigned int i = 0; i < mr->nr_pages; i++) {
		struct page *page = sg_page(&mr->sg[i]);

		unpin_user_pages_dirty_lock(&page, 1, true);
	}
	if (mr->mm) {
		atomic64_sub(mr->nr_pages, &mr->mm->pinned_vm);
		mmdrop(mr->mm);
	}
	kfree(mr->sg);
	mr->sg = NULL;
	trace_rds_ib_mr_unpin(mr);
}

/**
 * rds_ib_mr_kill - kill the keys of some MRs with one chain, then let their pages go
 * @mrs: a pool's dying list, not empty and no longer than rds_ib_selfqp_depth()
 *
 * This cannot fail: what cannot be invalidated is destroyed.
 *
 * Context: Process; sleeps. The pool's flush lock is held.
 */
void rds_ib_mr_kill(struct list_head *mrs)
{
	struct rds_ib_mr *mr = list_first_entry(mrs, struct rds_ib_mr, node);
	struct rds_ib_pool *pool = mr->pool;
	struct ib_send_wr *chain = NULL;
	bool failed;

	lockdep_assert_held(&pool->flush_lock);
	list_for_each_entry_reverse(mr, mrs, node) {
		if (mr->backend->settle)
			mr->backend->settle(mr);
		if (!mr->doubtful) {
			mr->invalidate.next = chain;
			chain = &mr->invalidate;
		}
	}
	failed = chain && rds_ib_loopback_run(pool->dev, chain);

	list_for_each_entry(mr, mrs, node) {
		if (failed || mr->doubtful)
			rds_ib_mr_destroy(mr);
		trace_rds_ib_mr_dead(mr);
		if (mr->sg)
			unpin(mr);
	}
}
