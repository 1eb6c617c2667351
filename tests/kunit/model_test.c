// SPDX-License-Identifier: GPL-2.0
/*
 * Two model peers, whose every decision is the protocol layer's, on a link that is reset.
 *
 * A seeded scheduler picks the next event: a program sends, a request arrives or completes,
 * or a timer fires. A reset loses all requests and completions that are in flight. A run ends
 * when no event is possible, so a deadlock shows as a message that was never acked.
 */
#include <kunit/test.h>
#include <linux/prandom.h>

#include "proto/ib_proto.h"

#define SEED		0x52445334
#define RUNS		12
#define MESSAGES	200
#define FRAME_BYTES	(RDS_IB_CORK_BYTES / 2)
#define MOST_IN_FLIGHT	1024
#define MOST_EVENTS	200000

static const struct model_case {
	const char *name;
	u32 window;
	u32 write_percent;
	u32 atomic_percent;
	u32 events_per_reset;	/* on average; 0 for no resets */
} model_cases[] = {
	{ "no resets", 4, 30, 10, 0 },
	{ "plain messages", 4, 0, 0, 40 },
	{ "WRITEs", 6, 50, 0, 40 },
	{ "WRITEs and atomics", 6, 40, 20, 40 },
	{ "a large window", 100, 40, 5, 150 },
	{ "resets during the hello", 4, 40, 10, 8 },
};

KUNIT_ARRAY_PARAM_DESC(model, model_cases, name);

enum kind { KIND_PLAIN, KIND_WRITE, KIND_ATOMIC };

/* Its sequence number is its index plus one. */
struct message {
	enum kind kind;
	u32 bytes;
	enum rds_ib_ack_state urgency;
	struct rds_ib_progress progress;
	bool skipped;
	int status;
	u32 runs;
	u32 deliveries;
};

/* A frame, or with @is_op the operation of message @first */
struct request {
	bool is_op;
	u32 first;
	u32 end;
	bool is_hello;
	struct rds_ib_hello hello;
	bool is_probe;
	u64 probe_seq;
	u64 ack;
	u8 grant;
};

struct peer {
	struct model *model;
	struct peer *other;
	struct message messages[MESSAGES];
	u32 queued;
	u32 delivered;		/* the number of the other's last message */
	struct rds_ib_session session;

	/* All of this is lost at a reset. */
	struct {
		struct rds_ib_credits credits;
		struct rds_ib_acks acks;
		struct rds_ib_cork cork;
		u32 done;
		u32 next;
		u64 received;
		bool said_hello;
		bool probe_due;
		u32 receives;
		struct request requests[MOST_IN_FLIGHT];
		u32 posted;
		u32 arrived;
		u32 completed;
	} qp;
	u32 acked;		/* the messages before this one are off the queue */
};

struct model {
	struct kunit *test;
	const struct model_case *c;
	struct rnd_state rnd;
	struct peer peers[2];
	u32 repeats;
	u32 drops;
};

static u32 draw(struct model *model, u32 below)
{
	return prandom_u32_state(&model->rnd) % below;
}

static void report(struct message *message, int status)
{
	if (message->progress.ops != RDS_IB_OPS_OVER)
		message->status = status;
	message->progress.ops = RDS_IB_OPS_OVER;
}

static struct request *post(struct peer *peer)
{
	struct request *request = &peer->qp.requests[peer->qp.posted++ % MOST_IN_FLIGHT];

	KUNIT_ASSERT_LT(peer->model->test, peer->qp.posted - peer->qp.completed, MOST_IN_FLIGHT);
	*request = (struct request){};
	return request;
}

static struct request *post_frame(struct peer *peer, u32 first)
{
	struct request *frame = post(peer);

	frame->first = first;
	frame->end = peer->qp.next;
	frame->ack = peer->qp.received;
	frame->grant = rds_ib_credits_spend(&peer->qp.credits);
	rds_ib_ack_sent(&peer->qp.acks, frame->ack, first != frame->end);
	return frame;
}

static void post_messages(struct peer *peer)
{
	u32 first = peer->qp.next, bytes = 0;

	while (peer->qp.next != peer->queued && bytes < FRAME_BYTES) {
		struct message *message = &peer->messages[peer->qp.next];

		if (message->progress.ops != RDS_IB_OPS_OVER) {
			*post(peer) = (struct request){ .is_op = true, .first = peer->qp.next };
			message->progress.posted = true;
			message->progress.atomic_posted = message->kind == KIND_ATOMIC;
		}
		message->progress.was_sent = true;
		bytes += message->bytes;
		rds_ib_cork_remove(&peer->qp.cork, message->bytes);
		rds_ib_ack_expect(&peer->qp.acks, ++peer->qp.next);
	}
	post_frame(peer, first);
}

static bool control_is_due(const struct peer *peer)
{
	return rds_ib_credits_due(&peer->qp.credits) || peer->qp.probe_due ||
	       rds_ib_ack_needs_frame(&peer->qp.acks, peer->qp.posted == peer->qp.completed);
}

static void push(struct peer *peer, enum rds_ib_push mode)
{
	struct rds_ib_credits *credits = &peer->qp.credits;
	struct request *frame;

	if (!peer->qp.said_hello) {
		if (!rds_ib_credits_allow_control(credits))
			return;
		frame = post_frame(peer, peer->qp.next);
		frame->is_hello = true;
		frame->hello = rds_ib_session_hello(&peer->session);
		peer->qp.said_hello = true;
	}
	mode = max(mode, rds_ib_cork_decide(&peer->qp.cork, peer->qp.done != peer->qp.next));
	while (mode && peer->qp.next != peer->queued && rds_ib_credits_allow_data(credits)) {
		post_messages(peer);
		if (mode == RDS_IB_PUSH_FULL && peer->qp.cork.backlog < FRAME_BYTES)
			break;
	}
	if (control_is_due(peer) && rds_ib_credits_allow_control(credits)) {
		frame = post_frame(peer, peer->qp.next);
		frame->is_probe = peer->qp.probe_due;
		frame->probe_seq = peer->qp.acks.sent_seq;
		peer->qp.probe_due = false;
	}
}

static void drop_acked(struct peer *peer)
{
	peer->acked = max(peer->acked, min_t(u32, peer->qp.acks.acked_seq, peer->qp.done));
}

static bool program_sends(struct peer *peer)
{
	struct model *model = peer->model;
	struct message *message;
	u32 lot;

	if (peer->queued == MESSAGES)
		return false;
	message = &peer->messages[peer->queued++];
	lot = draw(model, 100);
	if (lot < model->c->write_percent + model->c->atomic_percent) {
		message->kind = lot < model->c->write_percent ? KIND_WRITE : KIND_ATOMIC;
		message->progress.ops = RDS_IB_OPS_NOT_RUN;
		message->status = RDS_IB_POST_AGAIN;
	}
	message->bytes = 1 + draw(model, draw(model, 4) ? 100 : FRAME_BYTES);
	message->urgency = draw(model, RDS_IB_ACK_NOW);
	rds_ib_cork_add(&peer->qp.cork, message->bytes);
	push(peer, rds_ib_cork_set_burst(&peer->qp.cork, !draw(model, 3)));
	return true;
}

static void take_hello(struct peer *peer, const struct rds_ib_hello *hello)
{
	bool knew_peer = peer->session.peer_incarnation;

	KUNIT_ASSERT_EQ(peer->model->test, rds_ib_session_meet(&peer->session, hello), !knew_peer);
	for (u32 i = peer->acked; i != peer->queued; i++) {
		struct message *message = &peer->messages[i];
		int status = rds_ib_resume_judge(&peer->session, &message->progress, i + 1,
						 message->kind != KIND_PLAIN);

		if (status != RDS_IB_POST_AGAIN) {
			report(message, status);
			message->skipped = true;
		}
	}
	peer->session.peer_restarted = false;
}

static void take_frame(struct peer *peer, const struct request *frame)
{
	struct kunit *test = peer->model->test;

	KUNIT_ASSERT_GT_MSG(test, peer->qp.receives, 0, "a SEND met an empty receive queue");
	peer->qp.receives--;
	KUNIT_ASSERT_EQ(test, rds_ib_ack_receive(&peer->qp.acks, frame->ack), RDS_IB_OK);
	drop_acked(peer);
	if (frame->is_hello)
		take_hello(peer, &frame->hello);
	for (u32 i = frame->first; i != frame->end; i++) {
		struct message *message = &peer->other->messages[i];

		if (message->skipped)
			continue;
		KUNIT_ASSERT_GE_MSG(test, i, peer->delivered, "out of order, or twice");
		message->deliveries++;
		peer->delivered = i + 1;
		peer->qp.received = i + 1;
		rds_ib_ack_request(&peer->qp.acks, i + 1, message->urgency);
	}
	if (frame->is_probe) {
		peer->qp.received = max(peer->qp.received, frame->probe_seq);
		rds_ib_ack_probed(&peer->qp.acks);
	}
	KUNIT_ASSERT_TRUE(test, rds_ib_credits_add(&peer->qp.credits, frame->grant));
	peer->qp.receives++;
	rds_ib_credits_owe(&peer->qp.credits, 1, peer->model->c->window);
	push(peer, RDS_IB_PUSH_NONE);
}

static bool request_arrives(struct peer *peer)
{
	const struct request *request;
	struct message *message;

	if (peer->qp.arrived == peer->qp.posted)
		return false;
	request = &peer->qp.requests[peer->qp.arrived++ % MOST_IN_FLIGHT];
	if (!request->is_op) {
		take_frame(peer->other, request);
		return true;
	}
	message = &peer->messages[request->first];
	KUNIT_ASSERT_EQ_MSG(peer->model->test, message->deliveries, 0, "it ran after its message");
	for (u32 i = request->first; i != peer->queued; i++)
		KUNIT_ASSERT_FALSE_MSG(peer->model->test,
				       peer->messages[i].kind == KIND_ATOMIC &&
				       peer->messages[i].runs,
				       "an atomic was repeated, or an operation across one");
	peer->model->repeats += !!message->runs++;
	return true;
}

static bool request_completes(struct peer *peer)
{
	const struct request *request;

	if (peer->qp.completed == peer->qp.arrived)
		return false;
	request = &peer->qp.requests[peer->qp.completed++ % MOST_IN_FLIGHT];
	if (request->is_op)
		return true;
	for (; peer->qp.done != request->end; peer->qp.done++)
		report(&peer->messages[peer->qp.done], RDS_RDMA_SUCCESS);
	drop_acked(peer);
	rds_ib_ack_send_completed(&peer->qp.acks);
	push(peer, RDS_IB_PUSH_ALL);
	return true;
}

static bool timer_fires(struct peer *peer)
{
	if (peer->qp.cork.burst)
		rds_ib_cork_set_burst(&peer->qp.cork, false);
	else if (peer->qp.acks.state == RDS_IB_ACK_DELAYED)
		rds_ib_ack_timer_expired(&peer->qp.acks);
	else
		return false;
	push(peer, RDS_IB_PUSH_NONE);
	return true;
}

static bool (*const events[])(struct peer *) = {
	program_sends, request_arrives, request_completes, timer_fires,
};

/* The keepalive is slow, so it acts only when nothing else can. It asks for the last acks. */
static bool keepalive_probes(struct peer *peer)
{
	if (peer->qp.probe_due || peer->qp.acks.acked_seq == peer->qp.acks.sent_seq)
		return false;
	KUNIT_ASSERT_EQ_MSG(peer->model->test, peer->qp.next, MESSAGES, "messages are stuck");
	peer->qp.probe_due = true;
	push(peer, RDS_IB_PUSH_NONE);
	return true;
}

static bool next_event(struct model *model)
{
	const u32 choices = 2 * ARRAY_SIZE(events);
	u32 first = draw(model, choices);

	for (u32 choice = first; choice < first + choices; choice++) {
		struct peer *peer = &model->peers[choice % 2];

		if (events[choice % choices / 2](peer))
			return true;
	}
	return keepalive_probes(&model->peers[0]) || keepalive_probes(&model->peers[1]);
}

static void suspend(struct peer *peer)
{
	const struct rds_ib_failure flushed = {};
	bool repeatable = true;

	peer->session.received = max(peer->session.received, peer->qp.received);
	for (u32 i = peer->qp.next; i-- > peer->qp.done;) {
		struct message *message = &peer->messages[i];
		int status;

		if (message->progress.ops == RDS_IB_OPS_OVER)
			continue;
		if (rds_ib_atomic_may_have_run(&message->progress, &flushed, i))
			repeatable = false;
		status = rds_ib_resume_suspend(&message->progress, &flushed, i, repeatable);
		if (status != RDS_IB_POST_AGAIN) {
			report(message, status);
			message->skipped = true;
		}
	}
}

static void reconnect(struct model *model)
{
	u32 active = draw(model, 2);

	for (u32 i = 0; i < 2; i++) {
		struct peer *peer = &model->peers[i];

		suspend(peer);
		memset(&peer->qp, 0, sizeof(peer->qp));
		peer->qp.done = peer->acked;
		peer->qp.next = peer->acked;
		peer->qp.receives = model->c->window;
		rds_ib_credits_init(&peer->qp.credits, model->c->window, i == active);
		for (u32 unacked = peer->acked; unacked != peer->queued; unacked++)
			rds_ib_cork_add(&peer->qp.cork, peer->messages[unacked].bytes);
	}
	push(&model->peers[active], RDS_IB_PUSH_NONE);
}

static void check_outcomes(struct model *model, const struct peer *peer)
{
	struct kunit *test = model->test;

	KUNIT_ASSERT_EQ_MSG(test, peer->acked, MESSAGES, "deadlock");
	for (u32 i = 0; i < MESSAGES; i++) {
		const struct message *message = &peer->messages[i];

		if (message->status == RDS_RDMA_DROPPED) {
			model->drops++;
			continue;
		}
		KUNIT_ASSERT_EQ_MSG(test, message->status, RDS_RDMA_SUCCESS, "message %u", i);
		KUNIT_ASSERT_EQ_MSG(test, message->deliveries, 1, "message %u", i);
		KUNIT_ASSERT_EQ_MSG(test, message->runs > 0, message->kind != KIND_PLAIN,
				    "message %u", i);
	}
}

static void run_once(struct model *model)
{
	u32 period = model->c->events_per_reset;

	memset(model->peers, 0, sizeof(model->peers));
	for (u32 i = 0; i < 2; i++) {
		model->peers[i].model = model;
		model->peers[i].other = &model->peers[!i];
		model->peers[i].session.incarnation = 1 + i;
	}
	reconnect(model);
	for (u32 count = 0; next_event(model); count++) {
		KUNIT_ASSERT_LT_MSG(model->test, count, MOST_EVENTS, "the peers never fall quiet");
		/* Resets end in time, so that every run can finish. */
		if (period && count < 20 * MESSAGES && !draw(model, period))
			reconnect(model);
	}
	check_outcomes(model, &model->peers[0]);
	check_outcomes(model, &model->peers[1]);
}

static void each_message_arrives_once_and_in_order(struct kunit *test)
{
	struct model *model = kunit_kzalloc(test, sizeof(*model), GFP_KERNEL);
	const struct model_case *c = test->param_value;

	KUNIT_ASSERT_NOT_NULL(test, model);
	model->test = test;
	model->c = c;
	prandom_seed_state(&model->rnd, SEED);
	for (int run = 0; run < RUNS; run++) {
		run_once(model);
		cond_resched();
	}
	/* Only a reset around an atomic leaves a status unknown. */
	KUNIT_EXPECT_EQ(test, model->drops > 0, c->events_per_reset && c->atomic_percent);
	KUNIT_EXPECT_EQ(test, model->repeats > 0, c->events_per_reset && c->write_percent);
}

static struct kunit_case model_tests[] = {
	KUNIT_CASE_PARAM(each_message_arrives_once_and_in_order, model_gen_params),
	{}
};

static struct kunit_suite model_suite = {
	.name = "rds_ib_model",
	.test_cases = model_tests,
};

kunit_test_suite(model_suite);
