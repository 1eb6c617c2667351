// SPDX-License-Identifier: GPL-2.0
/* The pools, both backends and the CQ on a real device, while nothing fails. */
#include "mr_fixture.h"

#define KEYS_PER_MR	256
#define CQ_MOST_IDS	5
#define SPARES		16

static void key_lives_until_the_flush(struct kunit *test)
{
	struct mr_fixture *f = test->priv;
	struct mr_region *region = f->regions;
	struct rds_ib_mr *mr;

	KUNIT_ASSERT_EQ(test, mr_register(f, region, mr_backend(test), 0, PAGE_SIZE + 1), 0);
	mr = region->mr;
	mr_await(region);
	KUNIT_EXPECT_EQ(test, mr_state(region->pool, mr), RDS_IB_MR_USED);
	KUNIT_EXPECT_EQ(test, mr_books(region->pool).pinned, 2);
	KUNIT_EXPECT_TRUE(test, mr_write_lands(f, region, PAGE_SIZE - 7, 8));

	mr_release(region, false);
	KUNIT_EXPECT_EQ(test, mr_state(region->pool, mr), RDS_IB_MR_FREE);
	KUNIT_EXPECT_EQ(test, mr_books(region->pool).stale, 2);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 2);
	KUNIT_EXPECT_EQ(test, mr_counted(f, dma_maps), mr_counted(f, dma_unmaps) + 1);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, region));

	rds_ib_pool_flush(region->pool);
	KUNIT_EXPECT_EQ(test, mr_state(region->pool, mr), RDS_IB_MR_SPENT);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_EQ(test, mr_counted(f, dma_maps), mr_counted(f, dma_unmaps));
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, region));
}

static void urgent_flush_spares_lazy_releases(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	for (int i = 0; i < 2; i++) {
		KUNIT_ASSERT_EQ(test, mr_register_small(f, i, mr_backend(test)), 0);
		mr_await(&f->regions[i]);
	}
	mr_release(&f->regions[0], false);
	mr_release(&f->regions[1], true);
	rds_ib_shard_flush_urgent(f->regions[1].shard);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 1);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, &f->regions[1]));
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, &f->regions[0]));
}

static void expect_bounds(struct kunit *test, struct mr_region *region, u32 offset, u32 len)
{
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, mr_register(f, region, mr_backend(test), PAGE_SIZE + offset, len),
			0);
	mr_await(region);
	KUNIT_EXPECT_TRUE_MSG(test, mr_write_lands(f, region, 0, 1), "length %u", len);
	KUNIT_EXPECT_TRUE_MSG(test, mr_write_lands(f, region, len - 1, 1), "length %u", len);
	KUNIT_EXPECT_TRUE_MSG(test, mr_write_is_refused(f, region, -1, 1), "length %u", len);
	KUNIT_EXPECT_TRUE_MSG(test, mr_write_is_refused(f, region, len - 1, 2), "length %u", len);
}

static void bounds_are_exact(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	expect_bounds(test, &f->regions[0], 77, 1);
	expect_bounds(test, &f->regions[1], 0, PAGE_SIZE);
	expect_bounds(test, &f->regions[2], PAGE_SIZE - 1, SZ_8K);
	expect_bounds(test, &f->regions[3], 1, SZ_1M);
}

static void length_chooses_the_pool(struct kunit *test)
{
	const struct rds_ib_mr_ops *backend = mr_backend(test);
	struct mr_fixture *f = test->priv;
	struct mr_region *regions = f->regions;

	KUNIT_ASSERT_EQ(test, mr_register(f, &regions[0], backend, PAGE_SIZE - 1, SZ_8K), 0);
	KUNIT_EXPECT_EQ(test, regions[0].pool->id, RDS_IB_POOL_8K);
	KUNIT_ASSERT_EQ(test, mr_register(f, &regions[1], backend, 0, SZ_8K + 1), 0);
	KUNIT_EXPECT_EQ(test, regions[1].pool->id, RDS_IB_POOL_1M);
	KUNIT_EXPECT_EQ(test, mr_register(f, &regions[2], backend, 1, SZ_1M + PAGE_SIZE),
			-EMSGSIZE);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_used), 1);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_1m_used), 1);
}

static void fill_pool(struct kunit *test, u32 limit)
{
	struct mr_fixture *f = test->priv;

	mr_set_limit(f->small, limit);
	for (int i = 0; i < limit; i++)
		KUNIT_ASSERT_EQ(test, mr_register_small(f, i, mr_backend(test)), 0);
}

static void clean_list_is_first_in_first_out(struct kunit *test)
{
	static const int order[] = { 2, 0, 3, 1 };
	struct mr_region old[ARRAY_SIZE(order)];
	struct mr_fixture *f = test->priv;

	fill_pool(test, ARRAY_SIZE(order));
	for (int i = 0; i < ARRAY_SIZE(order); i++) {
		old[i] = f->regions[order[i]];
		mr_release(&f->regions[order[i]], false);
	}
	rds_ib_pool_flush(f->small);
	fill_pool(test, ARRAY_SIZE(order));
	for (int i = 0; i < ARRAY_SIZE(order); i++) {
		KUNIT_EXPECT_PTR_EQ(test, f->regions[i].mr, old[i].mr);
		KUNIT_EXPECT_NE(test, f->regions[i].key, old[i].key);
	}
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_reused), ARRAY_SIZE(order));
}

static void limit_is_hard(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	fill_pool(test, 3);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 3, mr_backend(test)), -EAGAIN);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_pool_depleted), 1);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 3);

	/* A revoked MR is still its holder's. A released one is flushed to make room. */
	rds_ib_shard_revoke(f->regions[0].mr, RDS_IB_MR_AFTER_GRACE);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 3, mr_backend(test)), -EAGAIN);
	mr_release(&f->regions[1], false);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 3, mr_backend(test)), 0);
	mr_await(&f->regions[3]);
	KUNIT_EXPECT_EQ(test, f->small->total, 3);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, &f->regions[3]));
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, &f->regions[1]));
}

static void limit_is_shared_by_the_shards(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	fill_pool(test, 3);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, MR_PER_SHARD, mr_backend(test)), -EAGAIN);
	mr_release(&f->regions[1], false);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, MR_PER_SHARD, mr_backend(test)), 0);
	mr_await(&f->regions[MR_PER_SHARD]);
	KUNIT_EXPECT_EQ(test, f->small->total, 3);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, &f->regions[MR_PER_SHARD]));
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, &f->regions[1]));
}

static void spares_last_until_memory_is_short(struct kunit *test)
{
	struct mr_fixture *f = test->priv;
	struct rds_ib_pool *pool = f->small;

	mr_set_sizes(pool, pool->limit, SPARES);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_frmr_ops), 0);
	flush_work(&pool->refill_work);
	KUNIT_EXPECT_GE(test, pool->total, SPARES);
	KUNIT_EXPECT_LE_MSG(test, rds_ib_pool_shrink(pool, 0), 1, "a busy pool offers its spares");
	mr_release(f->regions, false);
	mr_trim(pool);
	KUNIT_EXPECT_EQ(test, pool->total, SPARES);

	KUNIT_EXPECT_EQ(test, rds_ib_pool_shrink(pool, 0), SPARES);
	KUNIT_EXPECT_EQ(test, rds_ib_pool_shrink(pool, 3), 3);
	flush_work(&pool->drop_work);
	KUNIT_EXPECT_EQ(test, pool->total, SPARES - 3);
}

static void revoked_mr_waits_for_its_holder(struct kunit *test)
{
	struct mr_fixture *f = test->priv;
	struct rds_ib_mr *mr;

	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, mr_backend(test)), 0);
	mr = f->regions[0].mr;
	rds_ib_shard_revoke(mr, RDS_IB_MR_AFTER_GRACE);
	KUNIT_EXPECT_EQ(test, mr_state(f->small, mr), RDS_IB_MR_FREE);
	rds_ib_pool_flush(f->small);
	KUNIT_EXPECT_EQ(test, mr_state(f->small, mr), RDS_IB_MR_REVOKED);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));

	rds_ib_shard_revoke(mr, RDS_IB_MR_AT_ONCE);
	rds_ib_sync(mr, NULL, DMA_FROM_DEVICE);
	KUNIT_EXPECT_EQ(test, mr_state(f->small, mr), RDS_IB_MR_REVOKED);
	KUNIT_EXPECT_EQ(test, mr_counted(f, dma_region_syncs), 0);
	mr_release(f->regions, false);
	KUNIT_EXPECT_EQ(test, mr_state(f->small, mr), RDS_IB_MR_SPENT);
}

/* The rivals stand for MRs that a device has numbered like one whose key is still held. */
static void held_key_is_not_issued_twice(struct kunit *test)
{
	struct rds_ib_mr *rivals = kunit_kcalloc(test, KEYS_PER_MR, sizeof(*rivals), GFP_KERNEL);
	struct mr_fixture *f = test->priv;
	struct mr_region *held = f->regions;
	int issued = 0;

	KUNIT_ASSERT_NOT_NULL(test, rivals);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_fmr_ops), 0);
	rds_ib_shard_revoke(held->mr, RDS_IB_MR_AFTER_GRACE);
	rds_ib_pool_flush(f->small);
	KUNIT_ASSERT_NOT_NULL(test, held->mr->ib);
	for (int i = 0; i < KEYS_PER_MR; i++)
		rivals[i].ib = held->mr->ib;

	/* As if it had been held for long */
	memset(rds_ib_recent_keys, 0, sizeof(*rds_ib_recent_keys));
	for (; issued < KEYS_PER_MR && !rds_ib_key_issue(&rivals[issued]); issued++)
		KUNIT_EXPECT_NE(test, rivals[issued].key, held->key);
	KUNIT_EXPECT_EQ(test, issued, KEYS_PER_MR - 1);
	while (issued--)
		rds_ib_key_return(&rivals[issued]);

	/* The keys are free again, but not fresh. */
	if (!rds_ib_key_issue(rivals)) {
		KUNIT_FAIL(test, "key %#x was taken for fresh", rivals->key);
		rds_ib_key_return(rivals);
	}
}

/* The other device never does the registration that it was given first. */
static void hung_device_delays_no_other(struct kunit *test)
{
	struct rds_ib_mr *stuck = kunit_kzalloc(test, sizeof(*stuck), GFP_KERNEL);
	struct mr_fixture *f = test->priv;
	struct rds_ib_device *hung;

	hung = kunit_kzalloc(test, sizeof(*hung) + sizeof(struct rds_ib_mr_device), GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, hung);
	KUNIT_ASSERT_NOT_NULL(test, stuck);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_frmr_ops), 0);
	rds_ib_reg_queue_init(hung);
	stuck->pool = rds_ib_pool(hung, RDS_IB_POOL_8K);
	stuck->shard = stuck->pool->shards;
	stuck->pool->dev = hung;
	rds_ib_frmr_ops.reg(stuck);

	KUNIT_EXPECT_EQ(test, mr_register_small(f, 1, &rds_ib_frmr_ops), 0);
	mr_await(&f->regions[1]);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, &f->regions[0]));
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, &f->regions[1]));
	KUNIT_EXPECT_FALSE(test, rds_ib_frmr_ops.is_done(stuck));
	rds_ib_reg_queue_exit(hung);
}

static void lone_kill_needs_no_flush(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, mr_backend(test)), 0);
	mr_await(f->regions);
	KUNIT_EXPECT_TRUE(test, mr_kill_alone(f->regions));
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_pool_flush), 0);
	KUNIT_EXPECT_EQ(test, mr_state(f->small, f->regions->mr), RDS_IB_MR_REVOKED);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));
	KUNIT_EXPECT_FALSE_MSG(test, mr_kill_alone(f->regions), "a dead key was waited for");
}

static void lone_kill_of_a_released_key_is_left_to_the_flush(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, mr_backend(test)), 0);
	rds_ib_shard_revoke(f->regions->mr, RDS_IB_MR_AFTER_GRACE);
	KUNIT_EXPECT_TRUE(test, mr_kill_alone(f->regions));
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_pool_flush), 1);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));
}

/* The context is a row of counts, which only completions in softirq raise. */
static void count_completion(void *context, struct ib_wc *wcs, u32 count)
{
	int *seen = context;

	for (u32 i = 0; i < count; i++)
		seen[rds_ib_wc_index(&wcs[i])] += !!in_serving_softirq();
}

static int post_id(struct ib_qp *qp, struct rds_ib_cq *cq, int kind, u32 index)
{
	struct ib_cqe *id = rds_ib_cq_id(cq, kind, index);
	struct ib_rdma_wr send = { .wr = { .wr_cqe = id, .opcode = IB_WR_RDMA_WRITE } };
	struct ib_recv_wr recv = { .wr_cqe = id };

	if (kind == RDS_IB_WR_RECV)
		return ib_post_recv(qp, &recv, NULL);
	return ib_post_send(qp, &send.wr, NULL);
}

/* Post each wr_id once on a broken QP, between two rounds of drain markers. */
static void flush_every_id(struct kunit *test, struct ib_pd *pd, struct rds_ib_cq *cq)
{
	struct ib_qp_init_attr attr = {
		.send_cq = cq->ib,
		.recv_cq = cq->ib,
		.cap = { .max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_qp_attr init = { .qp_state = IB_QPS_INIT, .port_num = 1 };
	struct ib_qp *qp = ib_create_qp(pd, &attr);

	KUNIT_EXPECT_NOT_ERR_OR_NULL(test, qp);
	if (IS_ERR(qp))
		return;
	/* A QP cannot go from reset straight to the error state. */
	KUNIT_EXPECT_EQ(test, ib_modify_qp(qp, &init, IB_QP_STATE | IB_QP_PORT | IB_QP_PKEY_INDEX |
					   IB_QP_ACCESS_FLAGS), 0);
	ib_drain_qp(qp);
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++)
		for (u32 i = 0; i < cq->ranges[kind].count; i++)
			KUNIT_EXPECT_EQ(test, post_id(qp, cq, kind, i), 0);
	ib_drain_qp(qp);
	ib_destroy_qp(qp);
}

static void cq_dispatches_by_range(struct kunit *test)
{
	int seen[RDS_IB_WR_KINDS][CQ_MOST_IDS] = {};
	const struct rds_ib_wr_range ranges[] = {
		[RDS_IB_WR_SEND] = { 3, count_completion, seen[RDS_IB_WR_SEND] },
		[RDS_IB_WR_RECV] = { CQ_MOST_IDS, count_completion, seen[RDS_IB_WR_RECV] },
		[RDS_IB_WR_MR] = { RDS_IB_MR_IDS, count_completion, seen[RDS_IB_WR_MR] },
	};
	struct mr_fixture *f = test->priv;
	struct rds_ib_cq *cq = rds_ib_cq_create(f->dev, 16, 0, ranges);

	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, cq);
	flush_every_id(test, f->dev->pd, cq);
	rds_ib_cq_destroy(cq);
	for (int kind = 0; kind < RDS_IB_WR_KINDS; kind++)
		for (u32 i = 0; i < CQ_MOST_IDS; i++)
			KUNIT_EXPECT_EQ_MSG(test, seen[kind][i], i < ranges[kind].count ? 1 : 0,
					    "kind %d, index %u", kind, i);
}

KUNIT_ARRAY_PARAM_DESC(mr_backend, mr_backend_cases, name);

static struct kunit_case mr_tests[] = {
	KUNIT_CASE_PARAM(key_lives_until_the_flush, mr_backend_gen_params),
	KUNIT_CASE_PARAM(urgent_flush_spares_lazy_releases, mr_backend_gen_params),
	KUNIT_CASE_PARAM(bounds_are_exact, mr_backend_gen_params),
	KUNIT_CASE_PARAM(length_chooses_the_pool, mr_backend_gen_params),
	KUNIT_CASE_PARAM(clean_list_is_first_in_first_out, mr_backend_gen_params),
	KUNIT_CASE_PARAM(limit_is_hard, mr_backend_gen_params),
	KUNIT_CASE_PARAM(limit_is_shared_by_the_shards, mr_backend_gen_params),
	KUNIT_CASE_PARAM(revoked_mr_waits_for_its_holder, mr_backend_gen_params),
	KUNIT_CASE_PARAM(lone_kill_needs_no_flush, mr_backend_gen_params),
	KUNIT_CASE_PARAM(lone_kill_of_a_released_key_is_left_to_the_flush, mr_backend_gen_params),
	KUNIT_CASE(spares_last_until_memory_is_short),
	KUNIT_CASE(held_key_is_not_issued_twice),
	KUNIT_CASE(hung_device_delays_no_other),
	KUNIT_CASE(cq_dispatches_by_range),
	{}
};

static struct kunit_suite mr_suite = {
	.name = "rds_ib_mr",
	.init = mr_fixture_init,
	.exit = mr_fixture_exit,
	.test_cases = mr_tests,
};

kunit_test_suite(mr_suite);
