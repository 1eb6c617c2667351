// SPDX-License-Identifier: GPL-2.0
/*
 * The history of keys. Two generators with the same seed give the same keys,
 * which saves storing the ones that were issued.
 */
#include <kunit/test.h>
#include <linux/mm.h>
#include <linux/prandom.h>

#include "mr/ib_mr_priv.h"

#define SEED		0x52445333
#define SPAN		RDS_IB_HISTORY_SPAN
/* By then the eras' numbers have come round, and the history errs the most. */
#define CAPACITY	(32 * SPAN)
#define PROBES		4000
#define MAX_FALSE_HITS	(PROBES * 12 / 100)

static int history_init(struct kunit *test)
{
	struct rds_ib_history *history = kvzalloc(sizeof(*history), GFP_KERNEL);

	test->priv = history;
	return history ? 0 : -ENOMEM;
}

static void history_exit(struct kunit *test)
{
	kvfree(test->priv);
}

static struct rnd_state key_source(void)
{
	struct rnd_state keys;

	prandom_seed_state(&keys, SEED);
	return keys;
}

/* How many of the next PROBES keys the history claims to know */
static int count_hits(const struct rds_ib_history *history, struct rnd_state *keys)
{
	int hits = 0;

	for (int i = 0; i < PROBES; i++)
		hits += rds_ib_history_has(history, prandom_u32_state(keys));
	return hits;
}

static const struct key_case {
	const char *name;
	u32 key;
} key_cases[] = {
	{ "zero", 0 },
	{ "typical", 0x00012a07 },
	{ "all ones", U32_MAX },
};

KUNIT_ARRAY_PARAM_DESC(key, key_cases, name);

/* The keys of one MR differ in the low byte only. */
static void key_is_told_from_its_siblings(struct kunit *test)
{
	const struct key_case *c = test->param_value;

	KUNIT_EXPECT_FALSE(test, rds_ib_history_has(test->priv, c->key));
	rds_ib_history_add(test->priv, c->key);
	for (u32 flip = 0; flip <= 0xff; flip++)
		KUNIT_EXPECT_EQ(test, rds_ib_history_has(test->priv, c->key ^ flip), !flip);
}

static void keys_last_the_span_and_then_go(struct kunit *test)
{
	struct rnd_state newest = key_source(), oldest = newest, first = newest;

	for (int i = 0; i < 2 * SPAN + 1; i++) {
		rds_ib_history_add(test->priv, prandom_u32_state(&newest));
		if (i < SPAN)
			continue;
		KUNIT_ASSERT_TRUE_MSG(test,
				      rds_ib_history_has(test->priv, prandom_u32_state(&oldest)),
				      "key number %d was forgotten", i - SPAN);
	}
	KUNIT_EXPECT_LT(test, count_hits(test->priv, &first), MAX_FALSE_HITS);
}

static void few_fresh_keys_are_taken_for_issued(struct kunit *test)
{
	struct rnd_state keys = key_source();

	for (int i = 0; i < CAPACITY; i++)
		rds_ib_history_add(test->priv, prandom_u32_state(&keys));
	KUNIT_EXPECT_LT(test, count_hits(test->priv, &keys), MAX_FALSE_HITS);
}

static struct kunit_case history_tests[] = {
	KUNIT_CASE_PARAM(key_is_told_from_its_siblings, key_gen_params),
	KUNIT_CASE(keys_last_the_span_and_then_go),
	KUNIT_CASE(few_fresh_keys_are_taken_for_issued),
	{}
};

static struct kunit_suite history_suite = {
	.name = "rds_ib_history",
	.init = history_init,
	.exit = history_exit,
	.test_cases = history_tests,
};

kunit_test_suite(history_suite);
