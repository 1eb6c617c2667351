// SPDX-License-Identifier: GPL-2.0
/*
 * What the suites on memory registration share: a real device, pinned user
 * pages, RDMA WRITEs that try a key, and an audit of the pools' books.
 */
#include <linux/highmem.h>
#include <linux/mman.h>
#include <net/ipv6.h>

#include "mr_fixture.h"

#define DEVICE_ADDRESS	0xc0000201	/* 192.0.2.1 */
#define PIN_FLAGS	(FOLL_WRITE | FOLL_LONGTERM)
#define LONG_GRACE_MS	(60 * MSEC_PER_SEC)
#define MAX_WRITE	16
/* A fault that another thread has armed may hit a write. */
#define WRITE_TRIES	8

const struct mr_backend_case mr_backend_cases[] = {
	{ "frmr", &rds_ib_frmr_ops },
	{ "fmr", &rds_ib_fmr_ops },
};

static void unpin_and_free(struct scatterlist *sg, unsigned int nr_pages)
{
	for (unsigned int i = 0; i < nr_pages; i++)
		unpin_user_page(sg_page(&sg[i]));
	kfree(sg);
}

/* Make what the socket layer passes to get_mr. */
struct scatterlist *mr_pin(unsigned long addr, unsigned int nr_pages)
{
	struct scatterlist *sg = kmalloc_array(nr_pages, sizeof(*sg), GFP_KERNEL);
	struct page *page;

	if (!sg)
		return NULL;
	sg_init_table(sg, nr_pages);
	for (unsigned int i = 0; i < nr_pages; i++) {
		if (pin_user_pages_fast(addr + i * PAGE_SIZE, 1, PIN_FLAGS, &page) != 1) {
			unpin_and_free(sg, i);
			return NULL;
		}
		sg_set_page(&sg[i], page, PAGE_SIZE, 0);
	}
	return sg;
}

static void set_fail_nth(unsigned int nth)
{
#ifdef CONFIG_FAULT_INJECTION
	WRITE_ONCE(current->fail_nth, nth);
#endif
}

/* Register bytes of the area. Unless @fail_nth is 0, that fault point on the way fails. */
int mr_register_failing(struct mr_fixture *f, struct mr_region *region,
			const struct rds_ib_mr_ops *backend, u32 start, u32 len,
			unsigned int fail_nth)
{
	u32 offset = offset_in_page(start);
	unsigned int nr_pages = DIV_ROUND_UP(offset + len, PAGE_SIZE);
	struct scatterlist *sg = mr_pin(f->area + start - offset, nr_pages);
	const struct rds_ib_region_req req = {
		.sg = sg, .nr_pages = nr_pages, .offset = offset, .len = len,
	};
	u32 index = (region - f->regions) / MR_PER_SHARD % rds_ib_nr_shards();
	struct rds_ib_shard *shard = &rds_ib_pool_for(f->dev, len)->shards[index];
	struct rds_ib_mr *mr;

	if (!sg)
		return -EFAULT;
	set_fail_nth(fail_nth);
	mr = rds_ib_mr_register(shard, &f->addr, backend, &req, 0);
	set_fail_nth(0);
	if (IS_ERR(mr)) {
		unpin_and_free(sg, nr_pages);
		return PTR_ERR(mr);
	}
	*region = (struct mr_region){ mr, mr->pool, shard, mr->key, start, len };
	return 0;
}

/* Wait for the registration, as a message that carries the key would. */
void mr_await(struct mr_region *region)
{
	if (region->mr)
		region->mr->ops->wait(region->mr, false);
}

void mr_release(struct mr_region *region, bool urgent)
{
	if (!region->mr)
		return;
	rds_ib_key_return(region->mr);
	rds_ib_shard_put(region->mr, mr_deadline(urgent));
	region->mr = NULL;
}

struct mr_waiter {
	struct rds_ib_waiter parked;
	struct completion woken;
};

static void mr_wake(struct rds_ib_waiter *waiter)
{
	complete(&container_of(waiter, struct mr_waiter, parked)->woken);
}

/* Kill a key as the receive path does, and wait for that. Return whether it had to park. */
bool mr_kill_alone(struct mr_region *region)
{
	struct mr_waiter waiter = { .parked.wake = mr_wake };
	bool dead;

	init_completion(&waiter.woken);
	local_bh_disable();
	dead = rds_ib_shard_kill_alone(region->mr, &waiter.parked);
	local_bh_enable();
	if (!dead)
		wait_for_completion(&waiter.woken);
	return !dead;
}

/* Flush, return the spent MRs to the pool, and wait until those that are unfit have gone. */
void mr_flush(struct rds_ib_pool *pool)
{
	struct rds_ib_shard *shard;

	rds_ib_pool_flush(pool);
	rds_ib_for_each_shard(shard, pool)
		rds_ib_pool_collect(shard);
	flush_work(&pool->drop_work);
}

void mr_set_sizes(struct rds_ib_pool *pool, u32 limit, u32 spares)
{
	spin_lock(&pool->lock);
	pool->limit = limit;
	pool->spares = spares;
	spin_unlock(&pool->lock);
}

static bool is_on(const struct list_head *list, const struct rds_ib_mr *mr)
{
	struct rds_ib_mr *other;

	list_for_each_entry(other, list, node)
		if (other == mr)
			return true;
	return false;
}

/* Find the list that @mr is on, without touching it: it may have been freed. */
int mr_state(struct rds_ib_pool *pool, const struct rds_ib_mr *mr)
{
	struct rds_ib_shard *shard;
	int found = MR_GONE;

	spin_lock(&pool->lock);
	if (is_on(&pool->clean, mr))
		found = RDS_IB_MR_CLEAN;
	if (is_on(&pool->drop, mr))
		found = RDS_IB_MR_DROP;
	rds_ib_for_each_shard(shard, pool) {
		spin_lock_bh(&shard->lock);
		for (int state = 0; state < RDS_IB_SHARD_STATES; state++)
			if (is_on(&shard->lists[state], mr))
				found = state;
		spin_unlock_bh(&shard->lock);
	}
	spin_unlock(&pool->lock);
	return found;
}

/* How many pages of the area are pinned, by the word of the memory manager */
unsigned int mr_pinned_pages(struct mr_fixture *f)
{
	unsigned int pinned = 0;

	for (int i = 0; i < MR_AREA_PAGES && f->pages[i]; i++)
		pinned += folio_maybe_dma_pinned(page_folio(f->pages[i]));
	return pinned;
}

u64 mr_counted_at(struct mr_fixture *f, size_t offset)
{
	struct rds_ib_stats now;

	rds_ib_stats_sum(&now);
	return *(u64 *)((void *)&now + offset) - *(u64 *)((void *)&f->stats + offset);
}

static void read_area(struct mr_fixture *f, u32 at, u8 *bytes, u32 len)
{
	for (u32 i = 0; i < len; i++, at++)
		memcpy_from_page(&bytes[i], f->pages[at / PAGE_SIZE], offset_in_page(at), 1);
}

/* Unlike rds_ib_loopback_run_once(), tell the lack of a QP from a write that failed. */
static int run_alone(struct mr_fixture *f, struct ib_send_wr *wr)
{
	struct rds_ib_loopback_qp *qp = rds_ib_loopback_qp_create(f->dev, &f->addr);
	int ret;

	if (IS_ERR(qp))
		return -ENODEV;
	ret = rds_ib_loopback_qp_run(qp, wr);
	rds_ib_loopback_qp_destroy(qp);
	return ret;
}

static int rdma_write(struct mr_fixture *f, const struct mr_region *region, int at,
		      const u8 *bytes, u32 len)
{
	struct ib_sge sge = { .length = len, .lkey = f->dev->pd->local_dma_lkey };
	struct ib_rdma_wr write = {
		.wr = { .opcode = IB_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = (u64)offset_in_page(region->start) + at,
		.rkey = region->key,
	};
	void *source = kmemdup(bytes, len, GFP_KERNEL);
	int ret = -ENOMEM;

	if (!source)
		return ret;
	sge.addr = ib_dma_map_single(f->dev->ib, source, len, DMA_TO_DEVICE);
	if (!ib_dma_mapping_error(f->dev->ib, sge.addr)) {
		ret = run_alone(f, &write.wr);
		ib_dma_unmap_single(f->dev->ib, sge.addr, len, DMA_TO_DEVICE);
	}
	kfree(source);
	return ret;
}

/* Try to invert @len bytes, @at bytes into the region, and count those that then are. */
static int invert(struct mr_fixture *f, const struct mr_region *region, int at, u32 len,
		  u32 *inverted)
{
	u8 wanted[MAX_WRITE], found[MAX_WRITE];
	int ret;

	read_area(f, region->start + at, wanted, len);
	for (u32 i = 0; i < len; i++)
		wanted[i] = ~wanted[i];
	ret = rdma_write(f, region, at, wanted, len);
	read_area(f, region->start + at, found, len);
	*inverted = 0;
	for (u32 i = 0; i < len; i++)
		*inverted += found[i] == wanted[i];
	return ret;
}

bool mr_write_lands(struct mr_fixture *f, const struct mr_region *region, int at, u32 len)
{
	int ret = -EAGAIN;
	u32 inverted;

	for (int try = 0; try < WRITE_TRIES && ret == -EAGAIN; try++)
		ret = invert(f, region, at, len, &inverted);
	return !ret && inverted == len;
}

/*
 * The QP is its own responder, and a responder that refuses a key breaks its
 * QP. So the write may be flushed (-EAGAIN) before the refusal (-EIO) is seen.
 */
bool mr_write_is_refused(struct mr_fixture *f, const struct mr_region *region, int at, u32 len)
{
	u32 inverted;
	int ret = invert(f, region, at, len, &inverted);

	return (ret == -EIO || ret == -EAGAIN) && !inverted;
}

/* Return what is wrong with the books of @shard, or NULL. Add its MRs to *@lent. */
static const char *audit_shard(struct rds_ib_shard *shard, u32 *lent)
{
	unsigned long pinned = 0, stale = 0;
	struct rds_ib_mr *mr;

	for (int state = 0; state < RDS_IB_SHARD_STATES; state++) {
		bool released = state >= RDS_IB_MR_FREE && state <= RDS_IB_MR_DYING_ALONE;
		bool held = state == RDS_IB_MR_USED || state == RDS_IB_MR_REVOKED;

		list_for_each_entry(mr, &shard->lists[state], node) {
			if (mr->state != state || mr->shard != shard)
				return "an MR is on the wrong list";
			if (!released && mr->handed_out != held)
				return "an MR's state and its holder disagree";
			if (!released && state != RDS_IB_MR_USED && (mr->sg || mr->nr_pages))
				return "a dead MR has pages";
			pinned += mr->nr_pages;
			stale += released ? mr->nr_pages : 0;
		}
		if (list_count_nodes(&shard->lists[state]) != shard->counts[state])
			return "a list's length is not its count";
		*lent += shard->counts[state];
	}
	if (pinned != shard->pinned)
		return "the count of pinned pages is off";
	return stale != shard->stale ? "the count of stale pages is off" : NULL;
}

static const char *audit_pool(struct rds_ib_pool *pool)
{
	struct rds_ib_shard *shard;
	struct rds_ib_mr *mr;
	const char *wrong;
	u32 lent = 0;

	rds_ib_for_each_shard(shard, pool) {
		spin_lock_bh(&shard->lock);
		wrong = audit_shard(shard, &lent);
		spin_unlock_bh(&shard->lock);
		if (wrong)
			return wrong;
	}
	list_for_each_entry(mr, &pool->clean, node)
		if (mr->needs_destroy || !mr->ib || mr->sg || mr->nr_pages || mr->handed_out)
			return "a clean MR is unfit for use";
	if (lent != pool->lent || list_count_nodes(&pool->clean) != pool->nr_clean ||
	    list_count_nodes(&pool->drop) != pool->nr_drop)
		return "a list's length is not its count";
	if (lent + pool->nr_clean + pool->nr_drop != pool->total)
		return "the counts do not add up to the total";
	return lent > pool->limit || pool->total > pool->limit + pool->spares ?
	       "the pool is over its limit" : NULL;
}

void mr_expect_balance(struct mr_fixture *f)
{
	for (int id = 0; id < RDS_IB_POOLS; id++) {
		struct rds_ib_pool *pool = rds_ib_pool(f->dev, id);
		const char *wrong;

		spin_lock(&pool->lock);
		wrong = audit_pool(pool);
		spin_unlock(&pool->lock);
		if (wrong)
			KUNIT_FAIL(f->test, "pool %d: %s", id, wrong);
	}
}

/* Flush, and have the pool trimmed as if it had been idle for long. */
void mr_trim(struct rds_ib_pool *pool)
{
	mr_flush(pool);
	flush_work(&pool->refill_work);
	/* The runs note the pool idle, take back the shards' MRs, and drop what is unneeded. */
	for (int run = 0; run < 3; run++) {
		mod_delayed_work(rds_ib_wq, &pool->trim_work, 0);
		flush_delayed_work(&pool->trim_work);
	}
	flush_work(&pool->drop_work);
}

static void empty_pool(struct rds_ib_pool *pool)
{
	mr_set_sizes(pool, pool->limit, 0);
	mr_trim(pool);
}

/* Plain references keep the pages in place, and outlast the mm, which ends with the case. */
static int map_area(struct mr_fixture *f)
{
	struct scatterlist *sg;

	f->area = kunit_vm_mmap(f->test, NULL, 0, MR_AREA_PAGES * PAGE_SIZE,
				PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_PRIVATE, 0);
	if (!f->area || IS_ERR_VALUE(f->area))
		return -ENOMEM;
	sg = mr_pin(f->area, MR_AREA_PAGES);
	if (!sg)
		return -EFAULT;
	for (int i = 0; i < MR_AREA_PAGES; i++) {
		f->pages[i] = sg_page(&sg[i]);
		get_page(f->pages[i]);
	}
	unpin_and_free(sg, MR_AREA_PAGES);
	return 0;
}

int mr_fixture_init(struct kunit *test)
{
	struct mr_fixture *f = kunit_kzalloc(test, sizeof(*f), GFP_KERNEL);

	if (!f)
		return -ENOMEM;
	ipv6_addr_set_v4mapped(htonl(DEVICE_ADDRESS), &f->addr.ip);
	f->dev = rds_ib_device_get_by_address(&f->addr);
	if (!f->dev)
		kunit_skip(test, "no RDMA device has the address 192.0.2.1");
	test->priv = f;
	f->test = test;
	f->small = rds_ib_pool(f->dev, RDS_IB_POOL_8K);
	f->grace_ms = READ_ONCE(rds_ib_config.mr_grace_ms);
	WRITE_ONCE(rds_ib_config.mr_grace_ms, LONG_GRACE_MS);
	for (int id = 0; id < RDS_IB_POOLS; id++) {
		f->limits[id] = rds_ib_pool(f->dev, id)->limit;
		empty_pool(rds_ib_pool(f->dev, id));
	}
	rds_ib_stats_sum(&f->stats);
	for (u32 i = 0; i < rds_ib_nr_shards(); i++)
		KUNIT_ASSERT_EQ(test, rds_ib_loopback_prepare(&f->dev->loopbacks[i], &f->addr), 0);
	return map_area(f);
}

static void expect_nothing_left(struct kunit *test, struct mr_fixture *f)
{
	for (int id = 0; id < RDS_IB_POOLS; id++) {
		KUNIT_EXPECT_EQ(test, rds_ib_pool(f->dev, id)->total, 0);
		KUNIT_EXPECT_EQ(test, mr_books(rds_ib_pool(f->dev, id)).pinned, 0);
	}
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_EQ(test, mr_counted(f, dma_maps), mr_counted(f, dma_unmaps));
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_alloc), mr_counted(f, rdma_mr_8k_free));
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_1m_alloc), mr_counted(f, rdma_mr_1m_free));
}

/* Release what the case still holds. Every case must then have left nothing behind. */
void mr_fixture_exit(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	if (!f)
		return;
	for (int i = 0; i < MR_REGIONS; i++)
		mr_release(&f->regions[i], false);
	mr_expect_balance(f);
	for (int id = 0; id < RDS_IB_POOLS; id++) {
		empty_pool(rds_ib_pool(f->dev, id));
		mr_set_sizes(rds_ib_pool(f->dev, id), f->limits[id], RDS_IB_ROTATION);
	}
	expect_nothing_left(test, f);

	for (int i = 0; i < MR_AREA_PAGES && f->pages[i]; i++)
		put_page(f->pages[i]);
	WRITE_ONCE(rds_ib_config.mr_grace_ms, f->grace_ms);
	/* A fault may have broken the QP unnoticed. The next user builds a new one. */
	rds_ib_loopback_close(f->dev);
	rds_ib_device_put(f->dev);
}
