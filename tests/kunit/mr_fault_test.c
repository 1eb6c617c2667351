// SPDX-License-Identifier: GPL-2.0
/*
 * The pools while mappings, posts, QPs and allocations fail.
 *
 * In debugfs, set failslab/ignore-gfp-wait to N, or no allocation that may
 * sleep fails; and failslab/verbose and fail_page_alloc/verbose to 0, or each
 * failure dumps the stack.
 */
#include <linux/kthread.h>
#include <linux/prandom.h>

#include "mr_fixture.h"

#define SEED		0x52445333
#define THREADS		(MR_REGIONS / SLOTS)
#define STEPS		120	/* of each thread */
#define SLOTS		MR_PER_SHARD
#define THREAD_BYTES	(MR_AREA_PAGES / THREADS * PAGE_SIZE)
/* Low enough for the threads to run into */
#define RANDOM_LIMIT	8
/* Reaches an MR's allocations, but not the queues of a new QP, whose failure is noisy */
#define MAX_FAIL_NTH	5

/* Fail once, after letting @skip calls pass. */
static void arm(enum rds_ib_fault fault, int skip)
{
	atomic_set(&rds_ib_faults[fault].space, skip + 1);
	atomic_set(&rds_ib_faults[fault].times, 1);
	WRITE_ONCE(rds_ib_faults[fault].probability, 100);
}

static bool has_fired(enum rds_ib_fault fault)
{
	return !atomic_read(&rds_ib_faults[fault].times);
}

static void disarm_all(void)
{
	for (int fault = 0; fault < RDS_IB_FAULTS; fault++) {
		WRITE_ONCE(rds_ib_faults[fault].probability, 0);
		atomic_set(&rds_ib_faults[fault].space, 0);
		atomic_set(&rds_ib_faults[fault].times, 1);
	}
}

static void fault_exit(struct kunit *test)
{
	disarm_all();
	mr_fixture_exit(test);
}

static void expect_working_pool(struct kunit *test, const struct rds_ib_mr_ops *backend)
{
	struct mr_fixture *f = test->priv;

	mr_expect_balance(f);
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, backend), 0);
	mr_await(f->regions);
	KUNIT_EXPECT_FALSE(test, f->regions[0].mr->needs_destroy);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, f->regions));
	mr_release(f->regions, false);
	mr_flush(f->small);
}

static void failed_mapping_keeps_the_mr(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	mr_set_limit(f->small, 1);
	arm(RDS_IB_FAULT_MAP, 0);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, mr_backend(test)), -ENOMEM);
	KUNIT_EXPECT_EQ(test, mr_books(f->small).counts[RDS_IB_MR_SPENT], 1);
	expect_working_pool(test, mr_backend(test));
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_alloc), 1);
}

static void failed_allocation_leaves_nothing(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	for (int nth = 1; nth <= MAX_FAIL_NTH; nth++) {
		int ret = mr_register_failing(f, f->regions, &rds_ib_frmr_ops, 0, 1, nth);

		KUNIT_EXPECT_TRUE_MSG(test, !ret || ret == -ENOMEM, "point %d: %d", nth, ret);
		mr_release(f->regions, false);
		mr_trim(f->small);
		mr_expect_balance(f);
	}
	/* A registration that gets no MR makes room, and tries once more. */
	KUNIT_EXPECT_GT_MSG(test, mr_counted(f, mr_inline_allocs), MAX_FAIL_NTH,
			    "is failslab/ignore-gfp-wait set to N?");
	expect_working_pool(test, &rds_ib_frmr_ops);
}

static const struct qp_fault {
	const char *what;
	enum rds_ib_fault fault;
} qp_faults[] = {
	{ "failed post", RDS_IB_FAULT_POST },
	{ "flushed QP", RDS_IB_FAULT_FLUSH },
};

KUNIT_ARRAY_PARAM_DESC(qp_fault, qp_faults, what);

static void failed_fmr_is_destroyed(struct kunit *test)
{
	const struct qp_fault *param = test->param_value;
	struct mr_fixture *f = test->priv;

	arm(param->fault, 0);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_fmr_ops), -EAGAIN);
	/* Already, since the pages are the caller's again */
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_free), 1);
	expect_working_pool(test, &rds_ib_fmr_ops);
}

static void failed_frmr_is_replayed(struct kunit *test)
{
	const struct qp_fault *param = test->param_value;
	struct mr_fixture *f = test->priv;

	arm(param->fault, 0);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_frmr_ops), 0);
	mr_await(f->regions);
	KUNIT_EXPECT_EQ(test, mr_counted(f, frmr_replayed), 1);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, f->regions));

	mr_release(f->regions, false);
	mr_flush(f->small);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_free), 1);
	KUNIT_EXPECT_EQ(test, f->small->total, 0);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));
	expect_working_pool(test, &rds_ib_frmr_ops);
}

static void frmr_is_replayed_without_its_address(struct kunit *test)
{
	struct mr_fixture *f = test->priv;
	struct rds_ib_address own = f->addr;
	int ret;

	f->addr.ip.s6_addr32[3] ^= htonl(0x40);
	arm(RDS_IB_FAULT_FLUSH, 0);
	ret = mr_register_small(f, 0, &rds_ib_frmr_ops);
	f->addr = own;
	KUNIT_ASSERT_EQ(test, ret, 0);
	mr_await(f->regions);
	KUNIT_EXPECT_EQ(test, mr_counted(f, frmr_replayed), 1);
	KUNIT_EXPECT_TRUE(test, mr_is_alive(f, f->regions));
}

/* The QP breaks right after the post, so the REG_MR may or may not have run. */
static void frmr_survives_a_late_flush(struct kunit *test)
{
	struct mr_fixture *f = test->priv;

	for (int round = 0; round < 4; round++) {
		arm(RDS_IB_FAULT_FLUSH, 1);
		KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_frmr_ops), 0);
		mr_await(f->regions);
		KUNIT_EXPECT_TRUE(test, has_fired(RDS_IB_FAULT_FLUSH));
		KUNIT_EXPECT_TRUE(test, mr_is_alive(f, f->regions));
		mr_release(f->regions, false);
		mr_flush(f->small);
		KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));
	}
	expect_working_pool(test, &rds_ib_frmr_ops);
}

static void failed_invalidation_destroys_the_batch(struct kunit *test)
{
	const struct qp_fault *param = test->param_value;
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_fmr_ops), 0);
	KUNIT_ASSERT_EQ(test, mr_register_small(f, 1, &rds_ib_frmr_ops), 0);
	mr_await(&f->regions[1]);
	mr_release(&f->regions[0], false);
	mr_release(&f->regions[1], false);
	arm(param->fault, 0);
	mr_flush(f->small);
	KUNIT_EXPECT_EQ(test, mr_counted(f, rdma_mr_8k_free), 2);
	KUNIT_EXPECT_EQ(test, f->small->total, 0);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, &f->regions[0]));
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, &f->regions[1]));
	expect_working_pool(test, &rds_ib_fmr_ops);
}

static void failed_lone_kill_still_kills(struct kunit *test)
{
	const struct qp_fault *param = test->param_value;
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, mr_register_small(f, 0, &rds_ib_fmr_ops), 0);
	arm(param->fault, 0);
	KUNIT_EXPECT_TRUE(test, mr_kill_alone(f->regions));
	KUNIT_EXPECT_TRUE(test, has_fired(param->fault));
	KUNIT_EXPECT_EQ(test, mr_pinned_pages(f), 0);
	KUNIT_EXPECT_TRUE(test, mr_is_dead(f, f->regions));
	mr_release(f->regions, false);
	expect_working_pool(test, &rds_ib_fmr_ops);
}

/* A thread of the random sequence. It has its own regions and its own part of the area. */
struct actor {
	struct mr_fixture *f;
	struct mm_struct *mm;
	struct rnd_state random;
	struct mr_region *regions;
	bool revoked[SLOTS];
	u32 base;
	struct completion done;
};

static u32 draw(struct actor *actor, u32 below)
{
	return prandom_u32_state(&actor->random) % below;
}

/* The draws come first, so that a thread's steps do not depend on how others interleave. */
static void register_in(struct actor *actor, int slot, unsigned int fail_nth)
{
	bool frmr = draw(actor, 2);
	u32 start = actor->base + draw(actor, SZ_64K);
	u32 len = 1 + draw(actor, 2 * SZ_8K);
	int ret;

	mr_release(&actor->regions[slot], false);
	actor->revoked[slot] = false;
	ret = mr_register_failing(actor->f, &actor->regions[slot],
				  frmr ? &rds_ib_frmr_ops : &rds_ib_fmr_ops,
				  start, len, fail_nth);
	KUNIT_EXPECT_TRUE_MSG(actor->f->test, !ret || ret == -EAGAIN || ret == -ENOMEM,
			      "registration returned %d", ret);
}

static void step_register(struct actor *actor, int slot)
{
	register_in(actor, slot, 0);
}

static void step_fail_allocation(struct actor *actor, int slot)
{
	register_in(actor, slot, 1 + draw(actor, MAX_FAIL_NTH));
}

static void step_free(struct actor *actor, int slot)
{
	struct mr_region *region = &actor->regions[slot];
	bool urgent = draw(actor, 2);

	mr_release(region, urgent);
	if (urgent && region->shard)
		rds_ib_shard_flush_urgent(region->shard);
}

static void step_revoke(struct actor *actor, int slot)
{
	bool urgent = draw(actor, 2);

	if (actor->regions[slot].mr)
		rds_ib_shard_revoke(actor->regions[slot].mr, mr_deadline(urgent));
	actor->revoked[slot] = true;
}

static void step_kill_alone(struct actor *actor, int slot)
{
	if (actor->regions[slot].mr)
		mr_kill_alone(&actor->regions[slot]);
	actor->revoked[slot] = true;
}

static void step_flush(struct actor *actor, int slot)
{
	for (int id = 0; id < RDS_IB_POOLS; id++)
		rds_ib_pool_flush(rds_ib_pool(actor->f->dev, id));
	for (int i = 0; i < SLOTS; i++) {
		struct mr_region *region = &actor->regions[i];

		if (region->mr)
			KUNIT_EXPECT_EQ(actor->f->test, mr_state(region->pool, region->mr),
					actor->revoked[i] ? RDS_IB_MR_REVOKED : RDS_IB_MR_USED);
	}
}

static void step_use_key(struct actor *actor, int slot)
{
	struct mr_region *region = &actor->regions[slot];

	if (!region->mr)
		return;
	if (actor->revoked[slot]) {
		rds_ib_pool_flush(region->pool);
		KUNIT_EXPECT_TRUE(actor->f->test, mr_is_dead(actor->f, region));
	} else {
		mr_await(region);
		KUNIT_EXPECT_TRUE(actor->f->test, mr_is_alive(actor->f, region));
	}
}

/* The fault hits whichever thread or worker comes next. */
static void step_arm_fault(struct actor *actor, int slot)
{
	enum rds_ib_fault fault = draw(actor, RDS_IB_FAULTS);

	arm(fault, draw(actor, 2));
}

static const struct step {
	void (*take)(struct actor *actor, int slot);
	u32 percent;
} steps[] = {
	{ step_register, 38 },
	{ step_fail_allocation, 10 },
	{ step_free, 12 },
	{ step_kill_alone, 6 },
	{ step_revoke, 8 },
	{ step_flush, 8 },
	{ step_use_key, 8 },
	{ step_arm_fault, 10 },
};

static void take_step(struct actor *actor)
{
	const struct step *step = steps;

	for (u32 lot = draw(actor, 100); lot >= step->percent; step++)
		lot -= step->percent;
	step->take(actor, draw(actor, SLOTS));
}

static int act(void *data)
{
	struct actor *actor = data;

	kthread_use_mm(actor->mm);
	for (int i = 0; i < STEPS && READ_ONCE(actor->f->test->status) != KUNIT_FAILURE; i++) {
		take_step(actor);
		mr_expect_balance(actor->f);
		cond_resched();
	}
	kthread_unuse_mm(actor->mm);
	kthread_complete_and_exit(&actor->done, 0);
}

static void start_actor(struct mr_fixture *f, struct actor *actor, int number)
{
	actor->f = f;
	actor->mm = current->mm;
	actor->regions = &f->regions[number * SLOTS];
	actor->base = number * THREAD_BYTES;
	prandom_seed_state(&actor->random, SEED + number);
	init_completion(&actor->done);
	if (IS_ERR(kthread_run(act, actor, "rds_ib_test/%d", number))) {
		KUNIT_FAIL(f->test, "thread %d did not start", number);
		complete(&actor->done);
	}
}

/* The fixture's exit checks that nothing stays pinned, mapped or allocated. */
static void random_steps_keep_the_books(struct kunit *test)
{
	struct actor *actors = kunit_kcalloc(test, THREADS, sizeof(*actors), GFP_KERNEL);
	struct mr_fixture *f = test->priv;

	KUNIT_ASSERT_NOT_NULL(test, actors);
	kunit_info(test, "seed %#x\n", SEED);
	/* With the usual grace, the flush worker takes part. */
	WRITE_ONCE(rds_ib_config.mr_grace_ms, f->grace_ms);
	for (int id = 0; id < RDS_IB_POOLS; id++)
		mr_set_limit(rds_ib_pool(f->dev, id), RANDOM_LIMIT);
	for (int i = 0; i < THREADS; i++)
		start_actor(f, &actors[i], i);
	for (int i = 0; i < THREADS; i++)
		wait_for_completion(&actors[i].done);

	kunit_info(test, "%llu FRMRs, %llu replayed, %llu FMRs, %llu QPs\n",
		   mr_counted(f, frmr_registrations), mr_counted(f, frmr_replayed),
		   mr_counted(f, fmr_registrations), mr_counted(f, loopback_builds));
	KUNIT_EXPECT_GT(test, mr_counted(f, frmr_registrations), 0);
	KUNIT_EXPECT_GT(test, mr_counted(f, fmr_registrations), 0);
	KUNIT_EXPECT_GT(test, mr_counted(f, loopback_builds), 1);
}

KUNIT_ARRAY_PARAM_DESC(mr_backend, mr_backend_cases, name);

static struct kunit_case mr_fault_tests[] = {
	KUNIT_CASE_PARAM(failed_mapping_keeps_the_mr, mr_backend_gen_params),
	KUNIT_CASE(failed_allocation_leaves_nothing),
	KUNIT_CASE_PARAM(failed_fmr_is_destroyed, qp_fault_gen_params),
	KUNIT_CASE_PARAM(failed_frmr_is_replayed, qp_fault_gen_params),
	KUNIT_CASE(frmr_is_replayed_without_its_address),
	KUNIT_CASE(frmr_survives_a_late_flush),
	KUNIT_CASE_PARAM(failed_invalidation_destroys_the_batch, qp_fault_gen_params),
	KUNIT_CASE_PARAM(failed_lone_kill_still_kills, qp_fault_gen_params),
	KUNIT_CASE_SLOW(random_steps_keep_the_books),
	{}
};

static struct kunit_suite mr_fault_suite = {
	.name = "rds_ib_mr_fault",
	.init = mr_fixture_init,
	.exit = fault_exit,
	.test_cases = mr_fault_tests,
};

kunit_test_suite(mr_fault_suite);
