// SPDX-License-Identifier: GPL-2.0
/* The protocol layer's decisions, one case to a row: acks, corking, pauses and resuming. */
#include <kunit/test.h>

#include "proto/ib_proto.h"

/*
 * Each letter of a script is one event. The peer asks for a [d]elayed ack or for one [s]oon,
 * or for an [o]ld one, or it [p]robes. The [t]imer fires, a send [c]ompletes, or a frame goes
 * with a [m]essage or as a [b]are header.
 */
static const struct ack_case {
	const char *name;
	const char *script;
	enum rds_ib_ack_state state;
	bool frame_if_idle;
	bool frame_if_busy;
	bool replies_come;
} ack_cases[] = {
	{ "nothing asked", "ct", RDS_IB_ACK_NONE },
	{ "delayed", "d", RDS_IB_ACK_DELAYED },
	{ "a completion does not end the delay", "dc", RDS_IB_ACK_DELAYED },
	{ "the timer ends it", "dt", RDS_IB_ACK_SOON, true },
	{ "soon", "s", RDS_IB_ACK_SOON, true },
	{ "soon waits for one completion", "sc", RDS_IB_ACK_NOW, true, true },
	{ "a delay does not put off what is owed", "scd", RDS_IB_ACK_NOW, true, true },
	{ "any frame settles it", "scb", RDS_IB_ACK_NONE },
	{ "a reply has overtaken the request", "smo", RDS_IB_ACK_NONE },
	{ "a probe is answered without news", "sbp", RDS_IB_ACK_SOON, true },
	{ "a reply takes the delayed ack", "dm", RDS_IB_ACK_NONE, false, false, true },
	{ "other acks leave that known", "dmsb", RDS_IB_ACK_NONE, false, false, true },
	{ "replies stop coming", "dmdtb", RDS_IB_ACK_NONE },
};

KUNIT_ARRAY_PARAM_DESC(ack, ack_cases, name);

static void play_ack_event(struct rds_ib_acks *acks, char event, u64 *received)
{
	if (event == 'd' || event == 's')
		++*received;
	if (event == 'd')
		rds_ib_ack_request(acks, *received, RDS_IB_ACK_DELAYED);
	else if (event == 's' || event == 'o')
		rds_ib_ack_request(acks, *received, RDS_IB_ACK_SOON);
	else if (event == 'p')
		rds_ib_ack_probed(acks);
	else if (event == 't')
		rds_ib_ack_timer_expired(acks);
	else if (event == 'c')
		rds_ib_ack_send_completed(acks);
	else
		rds_ib_ack_sent(acks, *received, event == 'm');
}

static void acks_follow_the_rules(struct kunit *test)
{
	const struct ack_case *c = test->param_value;
	struct rds_ib_acks acks = {};
	u64 received = 0;

	for (const char *event = c->script; *event; event++)
		play_ack_event(&acks, *event, &received);
	KUNIT_EXPECT_EQ(test, acks.state, c->state);
	KUNIT_EXPECT_EQ(test, rds_ib_ack_needs_frame(&acks, true), c->frame_if_idle);
	KUNIT_EXPECT_EQ(test, rds_ib_ack_needs_frame(&acks, false), c->frame_if_busy);
	KUNIT_EXPECT_EQ(test, acks.replies_come, c->replies_come);
}

static void only_what_was_sent_is_acked(struct kunit *test)
{
	struct rds_ib_acks acks = {};

	rds_ib_ack_expect(&acks, 7);
	KUNIT_EXPECT_EQ(test, rds_ib_ack_receive(&acks, 8), RDS_IB_BAD_ACK);
	KUNIT_EXPECT_EQ(test, acks.acked_seq, 0);
	KUNIT_EXPECT_EQ(test, rds_ib_ack_receive(&acks, 7), RDS_IB_OK);
	KUNIT_EXPECT_EQ(test, rds_ib_ack_receive(&acks, 3), RDS_IB_OK);
	KUNIT_EXPECT_EQ(test, acks.acked_seq, 7);
}

static const struct cork_case {
	const char *name;
	u32 backlog;
	bool burst;
	bool in_flight;
	enum rds_ib_push push;
} cork_cases[] = {
	{ "idle", 1, false, false, RDS_IB_PUSH_ALL },
	{ "idle, with a large backlog", RDS_IB_CORK_BYTES, false, false, RDS_IB_PUSH_ALL },
	{ "behind a frame in flight", 1, false, true, RDS_IB_PUSH_NONE },
	{ "in a burst", 1, true, false, RDS_IB_PUSH_NONE },
	{ "just under the limit", RDS_IB_CORK_BYTES - 1, true, true, RDS_IB_PUSH_NONE },
	{ "at the limit, behind a frame", RDS_IB_CORK_BYTES, false, true, RDS_IB_PUSH_FULL },
	{ "at the limit, in a burst", RDS_IB_CORK_BYTES, true, false, RDS_IB_PUSH_FULL },
};

KUNIT_ARRAY_PARAM_DESC(cork, cork_cases, name);

static void cork_follows_the_rules(struct kunit *test)
{
	const struct cork_case *c = test->param_value;
	struct rds_ib_cork cork = {};

	rds_ib_cork_add(&cork, c->backlog);
	KUNIT_EXPECT_EQ(test, rds_ib_cork_set_burst(&cork, c->burst), RDS_IB_PUSH_NONE);
	KUNIT_EXPECT_EQ(test, rds_ib_cork_decide(&cork, c->in_flight), c->push);
	KUNIT_EXPECT_EQ(test, rds_ib_cork_set_burst(&cork, false),
			c->burst ? RDS_IB_PUSH_ALL : RDS_IB_PUSH_NONE);
}

static const struct latency_case {
	const char *name;
	s64 sample_ns;
	u32 latency_ns;
} latency_cases[] = {
	{ "an adapter's", 3000, 3000 },
	{ "a retransmission's", 5LL * NSEC_PER_SEC, NSEC_PER_MSEC },
	{ "by a clock that is behind", -1000, 0 },
};

KUNIT_ARRAY_PARAM_DESC(latency, latency_cases, name);

static void cork_learns_the_latency(struct kunit *test)
{
	const struct latency_case *c = test->param_value;
	struct rds_ib_cork cork = {};
	u64 now = NSEC_PER_SEC;

	for (int i = 0; i < 200; i++) {
		rds_ib_cork_posted(&cork, now);
		now += c->sample_ns;
		rds_ib_cork_completed(&cork, now);
		/* A completion on a busy queue is no sample. */
		now += 77777;
		rds_ib_cork_completed(&cork, now);
	}
	KUNIT_EXPECT_LT(test, c->latency_ns - cork.latency_ns, 8);
	KUNIT_EXPECT_EQ(test, rds_ib_cork_is_moving(&cork, now + c->latency_ns), c->latency_ns > 0);
	KUNIT_EXPECT_FALSE(test, rds_ib_cork_is_moving(&cork, now + 5 * c->latency_ns));
}

static void pause_allows_one_window(struct kunit *test)
{
	struct rds_ib_pause pause = {};

	for (int round = 0; round < 2; round++) {
		KUNIT_EXPECT_TRUE(test, rds_ib_pause_set(&pause, true));
		for (int frame = 0; frame < 4; frame++) {
			KUNIT_EXPECT_EQ(test, rds_ib_pause_count_frame(&pause, 4), RDS_IB_OK);
			KUNIT_EXPECT_FALSE(test, rds_ib_pause_set(&pause, true));
		}
		KUNIT_EXPECT_EQ(test, rds_ib_pause_count_frame(&pause, 4), RDS_IB_BAD_CREDIT);
		rds_ib_pause_set(&pause, false);
		KUNIT_EXPECT_EQ(test, rds_ib_pause_count_frame(&pause, 4), RDS_IB_OK);
	}
}

/* The message in question is entry 5. */
#define ENTRY		5
#define AGAIN		RDS_IB_POST_AGAIN
#define UNPOSTED	.ops = RDS_IB_OPS_NOT_RUN
#define POSTED		.ops = RDS_IB_OPS_NOT_RUN, .posted = true
#define REFUSED		POSTED, .status = RDS_RDMA_REMOTE_ERROR

static const struct suspend_case {
	const char *name;
	struct rds_ib_progress progress;
	struct rds_ib_failure failure;
	bool repeatable;
	int status;
	bool check_key;
} suspend_cases[] = {
	{ "never posted", { UNPOSTED }, {}, false, AGAIN },
	{ "flushed", { POSTED }, {}, true, AGAIN, true },
	{ "flushed, and not repeatable", { POSTED }, {}, false, RDS_RDMA_DROPPED },
	{ "flushed by an earlier QP", { .ops = RDS_IB_OPS_MAY_HAVE_RUN }, {}, false,
	  RDS_RDMA_DROPPED },
	{ "before the failure", { POSTED }, { true, ENTRY + 1 }, false, RDS_RDMA_SUCCESS },
	{ "behind a refused WRITE", { POSTED }, { true, ENTRY - 1, true }, false, AGAIN, true },
	{ "behind another failure", { POSTED }, { true, ENTRY - 1 }, false, RDS_RDMA_DROPPED },
	{ "refused once", { REFUSED }, { true, ENTRY, true }, true, AGAIN, true },
	{ "refused twice", { REFUSED, .was_refused = true }, { true, ENTRY, true }, true,
	  RDS_RDMA_REMOTE_ERROR },
	{ "refused by stock", { REFUSED }, { true, ENTRY, true }, false, RDS_RDMA_REMOTE_ERROR },
	{ "failed locally", { POSTED, .status = RDS_RDMA_OTHER_ERROR }, { true, ENTRY }, true,
	  RDS_RDMA_OTHER_ERROR },
};

KUNIT_ARRAY_PARAM_DESC(suspend, suspend_cases, name);

static void operations_are_suspended(struct kunit *test)
{
	const struct suspend_case *c = test->param_value;
	struct rds_ib_progress progress = c->progress;

	KUNIT_EXPECT_EQ(test, rds_ib_resume_suspend(&progress, &c->failure, ENTRY, c->repeatable),
			c->status);
	KUNIT_EXPECT_EQ(test, !!progress.check_key, c->check_key);
	KUNIT_EXPECT_EQ(test, !!progress.was_sent, !!c->progress.posted);
}

/* We are incarnation 1, and knew the peer as 2. The message in question has number 10. */
static const struct judge_case {
	const char *name;
	struct rds_ib_hello hello;
	bool was_sent;
	bool has_ops;
	int status;
} judge_cases[] = {
	{ "it has arrived", { 2, 1, 10 }, true, true, RDS_RDMA_SUCCESS },
	{ "it has not", { 2, 1, 9 }, true, true, AGAIN },
	{ "the peer claims what was never sent", { 2, 1, 10 }, false, true, AGAIN },
	{ "the peer speaks of our last incarnation", { 2, 7, 10 }, true, false, AGAIN },
	{ "a restarted peer gets the message", { 3 }, true, false, AGAIN },
	{ "a restarted peer gets no old operation", { 3 }, true, true, RDS_RDMA_DROPPED },
	{ "a restarted peer gets an unsent one", { 3 }, false, true, AGAIN },
};

KUNIT_ARRAY_PARAM_DESC(judge, judge_cases, name);

static void messages_are_judged_by_the_hello(struct kunit *test)
{
	struct rds_ib_session session = { .incarnation = 1, .peer_incarnation = 2, .received = 99 };
	const struct judge_case *c = test->param_value;
	struct rds_ib_progress progress = { .was_sent = c->was_sent };
	bool restarted = c->hello.incarnation != 2;

	KUNIT_EXPECT_EQ(test, rds_ib_session_meet(&session, &c->hello), restarted);
	KUNIT_EXPECT_EQ(test, rds_ib_session_hello(&session).received, restarted ? 0 : 99);
	KUNIT_EXPECT_EQ(test, rds_ib_resume_judge(&session, &progress, 10, c->has_ops), c->status);
}

static struct kunit_case policy_tests[] = {
	KUNIT_CASE_PARAM(acks_follow_the_rules, ack_gen_params),
	KUNIT_CASE(only_what_was_sent_is_acked),
	KUNIT_CASE_PARAM(cork_follows_the_rules, cork_gen_params),
	KUNIT_CASE_PARAM(cork_learns_the_latency, latency_gen_params),
	KUNIT_CASE(pause_allows_one_window),
	KUNIT_CASE_PARAM(operations_are_suspended, suspend_gen_params),
	KUNIT_CASE_PARAM(messages_are_judged_by_the_hello, judge_gen_params),
	{}
};

static struct kunit_suite policy_suite = {
	.name = "rds_ib_policy",
	.test_cases = policy_tests,
};

kunit_test_suite(policy_suite);
