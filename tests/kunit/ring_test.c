// SPDX-License-Identifier: GPL-2.0
/* Rings, the rules of one credit account, and two accounts that face each other. */
#include <kunit/test.h>
#include <linux/prandom.h>

#include "proto/ib_proto.h"

#define SEED	0x52445332

/* Rings */

static const struct ring_case {
	const char *name;
	u32 limit;
	u32 size;
	u32 start;
} ring_cases[] = {
	{ "one place", 1, 1, 0 },
	{ "a power of two", 8, 8, 0 },
	{ "one under a power of two", 7, 8, 0 },
	{ "one over a power of two", 9, 16, 0 },
	{ "starts at the array's end", 8, 8, 7 },
	{ "the counts wrap", 8, 8, U32_MAX - 3 },
	{ "the counts wrap, with spare places", 5, 8, U32_MAX - 3 },
	{ "the counts pass the sign bit", 16, 16, S32_MAX - 3 },
};

KUNIT_ARRAY_PARAM_DESC(ring, ring_cases, name);

/* Each place in use must lead back to its count, so no two can share an index. */
static void assert_holds(struct kunit *test, const struct rds_ib_ring *ring, u32 used)
{
	const struct ring_case *c = test->param_value;

	KUNIT_ASSERT_EQ(test, rds_ib_ring_used(ring), used);
	KUNIT_ASSERT_EQ(test, rds_ib_ring_room(ring), c->limit - used);
	for (u32 count = ring->head; count != ring->tail; count++) {
		u32 index = rds_ib_ring_index(ring, count);

		KUNIT_ASSERT_LT(test, index, c->size);
		KUNIT_ASSERT_EQ(test, rds_ib_ring_count(ring, index), count);
	}
}

static void ring_starts_empty(struct kunit *test)
{
	const struct ring_case *c = test->param_value;
	struct rds_ib_ring ring = { .head = 1, .tail = 2 };

	rds_ib_ring_init(&ring, c->limit);
	KUNIT_EXPECT_EQ(test, rds_ib_ring_size(&ring), c->size);
	assert_holds(test, &ring, 0);
}

static void ring_fills_and_empties(struct kunit *test)
{
	const struct ring_case *c = test->param_value;
	struct rds_ib_ring ring;

	rds_ib_ring_init(&ring, c->limit);
	ring.head = c->start;
	ring.tail = c->start;
	for (int lap = 0; lap < 3; lap++) {
		for (u32 used = 1; used <= c->limit; used++) {
			ring.tail++;
			assert_holds(test, &ring, used);
		}
		for (u32 used = c->limit; used--;) {
			ring.head++;
			assert_holds(test, &ring, used);
		}
	}
}

/* One account */

static const struct rule_case {
	const char *name;
	u32 window;
	u32 have;
	u32 owed;
	bool data;
	bool control;
	bool due;
} rule_cases[] = {
	{ "stock's format",		0, 0, 300,	true, true, false },
	{ "no credit",			8, 0, 8,	false, false, true },
	{ "last credit, nothing owed",	8, 1, 0,	false, false, false },
	{ "last credit, one owed",	8, 1, 1,	false, true, false },
	{ "two credits",		8, 2, 0,	true, true, false },
	{ "under a third is owed",	12, 2, 3,	true, true, false },
	{ "too little for a frame",	4, 2, 2,	true, true, false },
	{ "a third is owed",		12, 2, 4,	true, true, true },
	{ "smallest window, one owed",	4, 2, 1,	true, true, false },
	{ "largest window, all owed",	255, 2, 255,	true, true, true },
};

KUNIT_ARRAY_PARAM_DESC(rule, rule_cases, name);

static void credits_follow_the_rules(struct kunit *test)
{
	const struct rule_case *c = test->param_value;
	struct rds_ib_credits credits = { .window = c->window, .have = c->have, .owed = c->owed };

	KUNIT_EXPECT_EQ(test, rds_ib_credits_allow_data(&credits), c->data);
	KUNIT_EXPECT_EQ(test, rds_ib_credits_allow_control(&credits), c->control);
	KUNIT_EXPECT_EQ(test, rds_ib_credits_due(&credits), c->due);
	if (!c->control)
		return;
	KUNIT_EXPECT_EQ(test, rds_ib_credits_spend(&credits), c->window ? c->owed : 0);
	if (!c->window)
		return;
	KUNIT_EXPECT_EQ(test, credits.have, c->have - 1);
	KUNIT_EXPECT_EQ(test, credits.owed, 0);
}

static const struct greeting_case {
	const char *name;
	u32 window;
	u32 granted;
	bool taken;
} greeting_cases[] = {
	{ "no window",			8, 0, false },
	{ "too small a window",		8, 3, false },
	{ "smallest window",		8, 4, true },
	{ "largest window",		8, 255, true },
	{ "stock's format, nothing",	0, 0, true },
	{ "stock's format, anything",	0, 3, true },
};

KUNIT_ARRAY_PARAM_DESC(greeting, greeting_cases, name);

static void greeting_names_the_window(struct kunit *test)
{
	const struct greeting_case *c = test->param_value;
	struct rds_ib_credits credits;

	rds_ib_credits_init(&credits, c->window, false);
	KUNIT_EXPECT_EQ(test, rds_ib_credits_add(&credits, c->granted), c->taken);
	KUNIT_EXPECT_EQ(test, credits.have, c->taken && c->window ? c->granted : 0);
}

static const struct grant_case {
	const char *name;
	u32 peer_window;
	u32 spent;
	u32 granted;
	bool taken;
} grant_cases[] = {
	{ "nothing",			16, 0, 0, true },
	{ "one that was not spent",	16, 0, 1, false },
	{ "less than was spent",	16, 5, 4, true },
	{ "all that was spent",		16, 5, 5, true },
	{ "more than was spent",	16, 5, 6, false },
	{ "the whole window",		16, 16, 16, true },
	{ "a larger window",		16, 16, 17, false },
	{ "a sum over eight bits",	255, 1, 255, false },
};

KUNIT_ARRAY_PARAM_DESC(grant, grant_cases, name);

static void false_grants_are_refused(struct kunit *test)
{
	const struct grant_case *c = test->param_value;
	struct rds_ib_credits credits;

	rds_ib_credits_init(&credits, 8, false);
	KUNIT_ASSERT_TRUE(test, rds_ib_credits_add(&credits, c->peer_window));
	for (u32 i = 0; i < c->spent; i++)
		rds_ib_credits_spend(&credits);
	KUNIT_EXPECT_EQ(test, rds_ib_credits_add(&credits, c->granted), c->taken);
	KUNIT_EXPECT_EQ(test, credits.have,
			c->peer_window - c->spent + (c->taken ? c->granted : 0));
}

/*
 * Two accounts
 *
 * Each side sends, reads and reposts whenever a seeded scheduler lets it. A SEND
 * takes its receive at once, which is the worst case, and its grant is in flight
 * until the other side reads it. A side without credits asks for a wide window,
 * and may give that up at any time.
 */

#define RUNS	8
#define LOAD	600

static const struct link_case {
	const char *name;
	u32 window[2];		/* of the active side, and of the passive one */
	u32 backlog[2];
} link_cases[] = {
	{ "idle, smallest windows",		{ 4, 4 },	{ 0, 0 } },
	{ "idle, largest windows",		{ 255, 255 },	{ 0, 0 } },
	{ "the active side sends",		{ 4, 4 },	{ LOAD, 0 } },
	{ "the passive side sends",		{ 4, 4 },	{ 0, LOAD } },
	{ "small window sends to large",	{ 4, 255 },	{ LOAD, 0 } },
	{ "large window sends to small",	{ 255, 4 },	{ LOAD, 0 } },
	{ "both send, smallest windows",	{ 4, 4 },	{ LOAD, LOAD } },
	{ "both send, odd windows",		{ 5, 7 },	{ LOAD, LOAD } },
	{ "both send, unequal windows",		{ 4, 255 },	{ LOAD, LOAD } },
	{ "both send, largest windows",		{ 255, 255 },	{ LOAD, LOAD } },
};

KUNIT_ARRAY_PARAM_DESC(link, link_cases, name);

struct side {
	struct link *link;
	struct side *peer;
	struct rds_ib_credits credits;
	bool hello_sent;
	u32 backlog;		/* frames of data still to send */
	u32 posted;		/* receives that a SEND can take */
	u32 taken;		/* by SENDs that have not been read */
	u32 windows[2];		/* narrow and wide */
	bool asked_wide;	/* by the last frame read */
	struct {
		u8 grant;
		bool wide;
	} inbox[256];		/* frames in flight, indexed by the two counts below */
	u8 arrived;
	u8 read;
};

struct link {
	struct kunit *test;
	struct rnd_state rnd;
	struct side sides[2];
	u32 bare_grants;	/* since the last frame of data */
	bool widened;
};

static u32 below(struct link *link, u32 limit)
{
	return prandom_u32_state(&link->rnd) % limit;
}

static u32 missing_receives(const struct side *side)
{
	u32 wanted = side->windows[side->asked_wide];

	return wanted - min(wanted, side->posted + side->taken);
}

static void post_receives(struct side *side, u32 count)
{
	side->posted += count;
	side->link->widened |= side->posted > side->windows[0];
	rds_ib_credits_owe(&side->credits, count, side->windows[side->asked_wide]);
}

static u8 send_frame(struct side *side)
{
	u8 grant = rds_ib_credits_spend(&side->credits);
	struct kunit *test = side->link->test;
	struct side *peer = side->peer;

	KUNIT_ASSERT_GT_MSG(test, peer->posted, 0, "a SEND met an empty receive queue");
	KUNIT_ASSERT_TRUE_MSG(test, side->credits.have || grant, "the last credit granted none");
	peer->posted--;
	peer->taken++;
	peer->inbox[peer->arrived].wide = side->credits.wide;
	peer->inbox[peer->arrived++].grant = grant;
	return grant;
}

static bool try_hello(struct side *side)
{
	if (missing_receives(side) || !rds_ib_credits_allow_control(&side->credits))
		return false;
	KUNIT_ASSERT_EQ(side->link->test, send_frame(side), side->credits.window);
	side->hello_sent = true;
	return true;
}

static bool try_data(struct side *side)
{
	if (!side->backlog)
		return false;
	if (!rds_ib_credits_allow_data(&side->credits)) {
		rds_ib_credits_widen(&side->credits);
		return false;
	}
	send_frame(side);
	side->backlog--;
	side->link->bare_grants = 0;
	return true;
}

/*
 * A bare grant must return more receives than the one that it takes, or spend a
 * surplus, so a run of them cannot be much longer than the two windows.
 */
static bool try_grant(struct side *side)
{
	struct link *link = side->link;

	if (!rds_ib_credits_due(&side->credits) || !rds_ib_credits_allow_control(&side->credits))
		return false;
	send_frame(side);
	link->bare_grants++;
	KUNIT_ASSERT_LE_MSG(link->test, link->bare_grants,
			    2 * (side->windows[1] + side->peer->windows[1]),
			    "grants keep answering each other");
	return true;
}

static bool try_send(struct side *side)
{
	return side->hello_sent ? try_data(side) || try_grant(side) : try_hello(side);
}

static bool try_read(struct side *side)
{
	if (side->read == side->arrived)
		return false;
	KUNIT_ASSERT_TRUE_MSG(side->link->test,
			      rds_ib_credits_add(&side->credits, side->inbox[side->read].grant),
			      "a true grant was refused");
	side->asked_wide = side->inbox[side->read++].wide;
	side->taken--;
	post_receives(side, 0);
	return true;
}

static bool try_repost(struct side *side)
{
	if (!missing_receives(side))
		return false;
	post_receives(side, 1 + below(side->link, missing_receives(side)));
	return true;
}

static bool try_narrow(struct side *side)
{
	if (!side->credits.wide || (side->backlog && below(side->link, 64)))
		return false;
	side->credits.wide = false;
	return true;
}

static bool (*const actions[])(struct side *) = { try_send, try_read, try_repost, try_narrow };

#define MOVES	(2 * ARRAY_SIZE(actions))

/* Make one move up to @burst times, and return whether any move was possible. */
static bool advance(struct link *link, u32 burst)
{
	u32 first = below(link, MOVES);

	for (u32 move = first; move < first + MOVES; move++) {
		u32 done = 0;

		while (done < burst && actions[move % MOVES / 2](&link->sides[move % 2]))
			done++;
		if (done)
			return true;
	}
	return false;
}

static void open_side(struct link *link, const struct link_case *c, bool passive)
{
	struct side *side = &link->sides[passive];

	*side = (struct side){
		.link = link,
		.peer = &link->sides[!passive],
		.backlog = c->backlog[passive],
		.posted = c->window[passive],
		.windows = { c->window[passive], min(5 * c->window[passive], RDS_IB_MAX_WINDOW) },
	};
	rds_ib_credits_init(&side->credits, c->window[passive], !passive);
}

static void assert_settled(struct kunit *test, const struct side *side)
{
	const struct rds_ib_credits *peer = &side->peer->credits;

	KUNIT_ASSERT_TRUE(test, side->hello_sent);
	KUNIT_ASSERT_EQ_MSG(test, side->backlog, 0, "deadlock");
	KUNIT_ASSERT_EQ_MSG(test, side->credits.have + peer->owed, side->peer->posted,
			    "credits leak");
	KUNIT_ASSERT_EQ_MSG(test, side->peer->posted, side->peer->windows[0], "it stays wide");
	KUNIT_ASSERT_TRUE(test, rds_ib_credits_allow_data(&side->credits));
}

static void link_delivers_and_settles(struct kunit *test)
{
	struct link *link = kunit_kzalloc(test, sizeof(*link), GFP_KERNEL);
	const struct link_case *c = test->param_value;

	KUNIT_ASSERT_NOT_NULL(test, link);
	link->test = test;
	prandom_seed_state(&link->rnd, SEED);
	/* The first run interleaves finely; the last ones use up whole windows at once. */
	for (int run = 0; run < RUNS; run++) {
		link->bare_grants = 0;
		open_side(link, c, false);
		open_side(link, c, true);
		while (advance(link, 1 + below(link, 1 << (run + run / 2))))
			;
		assert_settled(test, &link->sides[0]);
		assert_settled(test, &link->sides[1]);
	}
	KUNIT_EXPECT_EQ(test, link->widened,
			(c->backlog[0] && c->window[1] < RDS_IB_MAX_WINDOW) ||
			(c->backlog[1] && c->window[0] < RDS_IB_MAX_WINDOW));
}

static struct kunit_case ring_tests[] = {
	KUNIT_CASE_PARAM(ring_starts_empty, ring_gen_params),
	KUNIT_CASE_PARAM(ring_fills_and_empties, ring_gen_params),
	KUNIT_CASE_PARAM(credits_follow_the_rules, rule_gen_params),
	KUNIT_CASE_PARAM(greeting_names_the_window, greeting_gen_params),
	KUNIT_CASE_PARAM(false_grants_are_refused, grant_gen_params),
	KUNIT_CASE_PARAM(link_delivers_and_settles, link_gen_params),
	{}
};

static struct kunit_suite ring_suite = {
	.name = "rds_ib_ring",
	.test_cases = ring_tests,
};

kunit_test_suite(ring_suite);
