// SPDX-License-Identifier: GPL-2.0
/*
 * Gives qualify's orders to the server, and collects what comes back. An
 * operation's message travels ahead of its outcome, so once the outcome is here, a
 * message that is missing was not sent.
 */
#include <string.h>

#include "order_client.h"
#include "session.h"
#include "util.h"
#include "watchdog.h"

static struct job jobs[ORDER_SLOTS];
static __u64 jobs_begun;
static struct host *awaited_host;

struct job *job_begin(struct channel *ch, const struct order *order, union rdsock_cmsg *cmsg)
{
	const struct note note = {
		.type = NOTE_ORDER,
		.slot = jobs_begun % ORDER_SLOTS,
		.value = jobs_begun,
		.cmsg = cmsg,
	};
	struct job *job = &jobs[note.slot];
	static char stage[FAIL_TEXT_MAX];

	job_await(job);
	*job = (struct job) { .ch = ch, .number = jobs_begun++, .order = *order, .pending = true };
	watchdog_stage(cmsg ? "sending a key" : "sending an order");
	order_send(ch, note, order, sizeof(*order));
	snprintf(stage, sizeof(stage), "waiting for the server's %s", action_name(order->action));
	watchdog_stage(stage);
	return job;
}

void job_await_reply(const struct job *job)
{
	while (job->pending && !job->replied)
		session_step(job->ch->session);
}

int job_await(const struct job *job)
{
	while (job->pending)
		session_step(job->ch->session);
	return (int)job->outcome.status;
}

void job_expect_success(const struct job *job)
{
	const char *action = action_name(job->order.action);
	__u64 size = job->order.size;
	int status = job_await(job);

	if (status != RDS_RDMA_SUCCESS)
		fail("expected a %s of %llu bytes to succeed, but got %s",
		     action, size, rdsock_status_name(status));
	if (job->replied == (bool)job->order.silent)
		fail("expected %s message with a %s of %llu bytes, but got %s",
		     job->replied ? "no" : "a", action, size, job->replied ? "one" : "none");
	if (job->order.action != ACTION_ATOMIC && job->outcome.good_bytes != size)
		fail("expected the data of a %s of %llu bytes, but the server's differ at %llu",
		     action, size, job->outcome.good_bytes);
	if (job->outcome.overrun)
		fail("expected a %s of %llu bytes to keep to the server's buffer, but it overran",
		     action, size);
}

void server_sync(struct channel *ch)
{
	const struct order order = { .action = ACTION_NONE };

	job_await(job_begin(ch, &order, nullptr));
}

void server_echo(struct channel *ch, size_t size, unsigned int count)
{
	const struct order order = { .action = ACTION_RESIZE, .size = size };
	const struct job *job = job_begin(ch, &order, nullptr);
	struct session *s = ch->session;

	/* The order was padded for the old size, and its outcome will be for the new. */
	s->params.size = size;
	s->params.reply = size;
	job_await(job);
	watchdog_stage("waiting for messages to come back");
	while (count--)
		channel_send_data(ch);
	while (ch->received < ch->sent)
		session_step(s);
}

void server_describe(struct channel *ch, struct host *host)
{
	watchdog_stage("waiting for the server's versions");
	awaited_host = host;
	channel_tell(ch, NOTE_HOST, 0);
	while (awaited_host)
		session_step(ch->session);
}

static bool take_host(const struct note *note)
{
	if (!awaited_host || note->body_len < sizeof(*awaited_host))
		return false;
	memcpy(awaited_host, note->body, sizeof(*awaited_host));
	host_clean(awaited_host);
	awaited_host = nullptr;
	return true;
}

static bool take_note(struct channel *ch, const struct note *note)
{
	struct job *job = &jobs[note->slot % ORDER_SLOTS];

	if (note->type == NOTE_HOST)
		return take_host(note);
	if (!job->pending || job->ch != ch || job->number != note->value)
		return false;
	if (note->type == NOTE_REPLY && !job->replied) {
		job->replied = true;
		return true;
	}
	if (note->type != NOTE_OUTCOME || !order_decode(note, &job->outcome, sizeof(job->outcome)))
		return false;
	job->pending = false;
	return true;
}

static void take_data(struct channel *ch)
{
	if (ch->received > ch->sent)
		channel_expect(ch, ch->sent);
}

const struct role order_client = {
	.data = take_data,
	.note = take_note,
};
