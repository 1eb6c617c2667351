// SPDX-License-Identifier: GPL-2.0
/* The socket layer's calls about regions, in the contexts that no program can bring about. */
#include "mr_fixture.h"

/* As much of a bound socket and its request as the transport looks at */
struct request {
	struct rds_sock rs;
	u32 flags;
	u32 key;
};

static struct request *new_request(struct kunit *test)
{
	struct request *request = kunit_kzalloc(test, sizeof(*request), GFP_KERNEL);
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_NOT_NULL(test, request);
	refcount_set(&request->rs.rs_sk.sk_refcnt, 1);
	request->rs.rs_bound_sin6.sin6_addr = f->addr.ip;
	return request;
}

static void *get_page_region(struct kunit *test, struct request *request)
{
	struct mr_fixture *f = test->priv;
	const struct rds_ib_region_req req = {
		.rs = &request->rs,
		.sg = mr_pin(f->area, 1),
		.nr_pages = 1,
		.len = PAGE_SIZE,
		.flags = request->flags,
	};
	void *handle;

	KUNIT_ASSERT_NOT_NULL(test, req.sg);
	handle = rds_ib_region_register(&req, &request->key);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, handle);
	f->regions[0] = (struct mr_region){ .key = request->key, .len = PAGE_SIZE };
	return handle;
}

static void memory_that_needs_paging_is_refused(struct kunit *test)
{
	struct request *request = new_request(test);
	const struct rds_ib_region_req req = { .rs = &request->rs, .len = 1, .needs_paging = true };

	KUNIT_EXPECT_EQ(test, PTR_ERR(rds_ib_region_register(&req, &request->key)), -EOPNOTSUPP);
}

static void socket_is_held_until_the_free(struct kunit *test)
{
	struct request *request = new_request(test);
	void *handle = get_page_region(test, request);

	KUNIT_EXPECT_EQ(test, refcount_read(&request->rs.rs_sk.sk_refcnt), 2);
	rds_ib_free_mr(handle, 0);
	KUNIT_EXPECT_EQ(test, refcount_read(&request->rs.rs_sk.sk_refcnt), 1);
}

static void close_kills_a_key_that_a_receive_path_holds(struct kunit *test)
{
	struct request *request = new_request(test);
	void *handle = get_page_region(test, request);
	struct rds_ib_mr *mr = rds_ib_mr_hold_by_key(request->key);

	KUNIT_EXPECT_PTR_EQ(test, (void *)mr, handle);
	sock_set_flag(&request->rs.rs_sk, SOCK_DEAD);
	rds_ib_free_mr(handle, 0);
	rds_ib_flush_mrs();
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(test->priv), 0);
	KUNIT_EXPECT_NULL(test, rds_ib_mr_hold_by_key(request->key));
	if (mr)
		rds_ib_mr_unhold(mr);
	KUNIT_EXPECT_EQ(test, refcount_read(&request->rs.rs_sk.sk_refcnt), 1);
}

static void release_with_softirqs_off_leaves_the_work_to_the_flusher(struct kunit *test)
{
	struct request *request = new_request(test);
	struct mr_fixture *f = test->priv;
	void *handle;
	u64 sleeps;

	request->flags = RDS_RDMA_USE_ONCE | RDS_RDMA_INVALIDATE;
	handle = get_page_region(test, request);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, f->regions));
	sleeps = mr_counted(f, mr_sleeps);

	local_bh_disable();
	rds_ib_sync_mr(handle, DMA_FROM_DEVICE);
	rds_ib_free_mr(handle, 1);
	local_bh_enable();

	KUNIT_EXPECT_EQ(test, mr_counted(f, mr_sleeps), sleeps);
	wait_event_timeout(f->small->wait, !mr_books(f->small).stale, 5 * HZ);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));
}

static struct kunit_case region_tests[] = {
	KUNIT_CASE(memory_that_needs_paging_is_refused),
	KUNIT_CASE(socket_is_held_until_the_free),
	KUNIT_CASE(close_kills_a_key_that_a_receive_path_holds),
	KUNIT_CASE(release_with_softirqs_off_leaves_the_work_to_the_flusher),
	{}
};

static struct kunit_suite region_suite = {
	.name = "rds_ib_region",
	.init = mr_fixture_init,
	.exit = mr_fixture_exit,
	.test_cases = region_tests,
};

kunit_test_suite(region_suite);
