/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_MR_FIXTURE_H
#define _RDS_IB_MR_FIXTURE_H

#include <kunit/test.h>
#include <linux/sizes.h>

#include "dev/ib_dev_priv.h"
#include "mr/ib_mr_priv.h"

/* The largest region at any offset, and a page on either side */
#define MR_AREA_PAGES	(SZ_1M / PAGE_SIZE + 3)
#define MR_REGIONS	18
#define MR_PER_SHARD	(MR_REGIONS / 3)
/* The state of an MR that is on no list */
#define MR_GONE		RDS_IB_MR_STATES

/* Some bytes of the area. All but @mr stay valid after the release. */
struct mr_region {
	struct rds_ib_mr *mr;		/* NULL unless held */
	struct rds_ib_pool *pool;
	struct rds_ib_shard *shard;
	u32 key;
	u32 start;			/* within the area */
	u32 len;
};

/*
 * A case starts with empty pools that keep no spares, and with a grace so long that only it
 * flushes them. Each third of the regions uses a shard of its own, if there are so many.
 */
struct mr_fixture {
	struct kunit *test;
	struct rds_ib_device *dev;
	struct rds_ib_address addr;
	struct rds_ib_pool *small;

	unsigned long area;		/* user memory */
	struct page *pages[MR_AREA_PAGES];
	struct mr_region regions[MR_REGIONS];

	struct rds_ib_stats stats;	/* these three as they were at the start */
	u32 limits[RDS_IB_POOLS];
	unsigned int grace_ms;
};

int mr_fixture_init(struct kunit *test);
void mr_fixture_exit(struct kunit *test);

/* The parameters of a case that runs once with each backend */
extern const struct mr_backend_case {
	const char *name;
	const struct rds_ib_mr_ops *backend;
} mr_backend_cases[2];

static inline const struct rds_ib_mr_ops *mr_backend(struct kunit *test)
{
	const struct mr_backend_case *param = test->param_value;

	return param->backend;
}

static inline enum rds_ib_mr_deadline mr_deadline(bool urgent)
{
	return urgent ? RDS_IB_MR_AT_ONCE : RDS_IB_MR_AFTER_GRACE;
}

/* None of these ends the case, so any thread that uses the case's mm may call them. */
struct scatterlist *mr_pin(unsigned long addr, unsigned int nr_pages);
int mr_register_failing(struct mr_fixture *f, struct mr_region *region,
			const struct rds_ib_mr_ops *backend, u32 start, u32 len,
			unsigned int fail_nth);
void mr_await(struct mr_region *region);
void mr_release(struct mr_region *region, bool urgent);
bool mr_kill_alone(struct mr_region *region);
void mr_flush(struct rds_ib_pool *pool);
void mr_set_sizes(struct rds_ib_pool *pool, u32 limit, u32 spares);
void mr_trim(struct rds_ib_pool *pool);

int mr_state(struct rds_ib_pool *pool, const struct rds_ib_mr *mr);
unsigned int mr_pinned_pages(struct mr_fixture *f);
u64 mr_counted_at(struct mr_fixture *f, size_t offset);
bool mr_write_lands(struct mr_fixture *f, const struct mr_region *region, int at, u32 len);
bool mr_write_is_refused(struct mr_fixture *f, const struct mr_region *region, int at, u32 len);
void mr_expect_balance(struct mr_fixture *f);

/* By how much a counter has grown during the case */
#define mr_counted(f, name)	mr_counted_at(f, offsetof(struct rds_ib_stats, name))

static inline void mr_set_limit(struct rds_ib_pool *pool, u32 limit)
{
	mr_set_sizes(pool, limit, 0);
}

static inline struct rds_ib_pool_info mr_books(struct rds_ib_pool *pool)
{
	struct rds_ib_pool_info info;

	rds_ib_pool_get_info(pool, &info);
	return info;
}

static inline int mr_register(struct mr_fixture *f, struct mr_region *region,
			      const struct rds_ib_mr_ops *backend, u32 start, u32 len)
{
	return mr_register_failing(f, region, backend, start, len, 0);
}

/* Register a few bytes of the area's page number @i as the region of that number. */
static inline int mr_register_small(struct mr_fixture *f, int i,
				    const struct rds_ib_mr_ops *backend)
{
	return mr_register(f, &f->regions[i], backend, i * PAGE_SIZE + 8, 100);
}

static inline bool mr_is_alive(struct mr_fixture *f, const struct mr_region *region)
{
	return mr_write_lands(f, region, 0, 1);
}

static inline bool mr_is_dead(struct mr_fixture *f, const struct mr_region *region)
{
	return mr_write_is_refused(f, region, 0, 1);
}

#endif
