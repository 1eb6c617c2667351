// SPDX-License-Identifier: GPL-2.0
/*
 * The keys of qualify's checks: registering them in the way that the trial asks for,
 * and judging what the server does with them.
 */
#include <errno.h>
#include <stdint.h>

#include "key.h"
#include "socket.h"
#include "watchdog.h"

/* Not a multiple of anything, so that the server's buffer is unaligned too. */
constexpr size_t SERVER_OFFSET = 77;

void key_prepare(struct key *key, size_t size, size_t offset, __u64 flags)
{
	buffer_place(&key->buffer, size, offset, fresh_pattern());
	key->flags = flags;
	key->cookie = 0;
}

struct order key_order(const struct key *key, enum action action)
{
	return (struct order) {
		.action = action,
		.cookie = key->cookie,
		.size = key->buffer.size,
		.local_offset = SERVER_OFFSET,
		.pattern = action == ACTION_WRITE ? fresh_pattern() : key->buffer.pattern,
	};
}

/* After a registration has failed: returns true to try again, or false if it is too large. */
static bool may_retry(const struct trial *t, const struct key *key)
{
	char what[FAIL_TEXT_MAX];
	int err = errno;

	if (err == EMSGSIZE)
		return false;
	snprintf(what, sizeof(what), "expected %s to register %zu bytes, but got",
		 t->cmd.params.get_mr ? "RDS_GET_MR" : "RDS_CMSG_RDMA_MAP", key->buffer.size);
	errno = err;
	retry_or_fail(what);
	return true;
}

[[noreturn]] static void fail_too_large(const struct key *key)
{
	fail("expected a region of %zu bytes to be possible, but got EMSGSIZE", key->buffer.size);
}

/* Builds the control message that carries a new key. Returns false if it is too large. */
static bool offer(const struct trial *t, struct key *key, int fd, union rdsock_cmsg *cmsg)
{
	const struct rds_get_mr_args region =
		rdsock_region(key->buffer.data, key->buffer.size, &key->cookie, key->flags);

	key->fd = fd;
	watchdog_stage("registering memory");
	while (rdsock_offer(fd, &region, t->cmd.params.get_mr, cmsg))
		if (!may_retry(t, key))
			return false;
	return true;
}

struct job *key_send(struct trial *t, struct key *key, struct order order)
{
	union rdsock_cmsg cmsg;

	if (key->cookie)
		rdsock_cmsg(&cmsg, RDS_CMSG_RDMA_DEST, &key->cookie, sizeof(key->cookie));
	else if (!offer(t, key, t->ch->fd, &cmsg))
		fail_too_large(key);
	order.cookie = 0;
	return job_begin(t->ch, &order, &cmsg);
}

void key_share(struct trial *t, struct key *key)
{
	const struct job *job = key_send(t, key, key_order(key, ACTION_NONE));

	job_await(job);
	if (job->outcome.cookie != key->cookie)
		fail("expected the server to get the cookie %#llx, but it got %#llx",
		     key->cookie, job->outcome.cookie);
}

int key_open_socket(const struct trial *t)
{
	return open_socket(&t->cmd.params, t->cmd.locals, 0);
}

bool key_try_ping(const struct trial *t, struct key *key, int fd)
{
	union rdsock_cmsg cmsg;

	if (!offer(t, key, fd, &cmsg))
		return false;
	while (rdsock_ping(fd, &t->cmd.peer, &cmsg, 0) < 0)
		if (!may_retry(t, key))
			return false;
	watchdog_stage("waiting for the answer to a ping with a key");
	return true;
}

void key_ping(const struct trial *t, struct key *key, int fd)
{
	if (!key_try_ping(t, key, fd))
		fail_too_large(key);
}

void key_register(const struct trial *t, struct key *key, int fd)
{
	union rdsock_cmsg unsent;

	if (!t->cmd.params.get_mr) {
		key_ping(t, key, fd);
		await_pong(fd);
	} else if (!offer(t, key, fd, &unsent)) {
		fail_too_large(key);
	}
	watchdog_feed();
}

void key_free(const struct key *key, bool invalidate)
{
	if (rdsock_free_mr(key->fd, key->cookie, invalidate))
		fail("expected RDS_FREE_MR to free a key, but got: %m");
}

void key_flush(const struct key *key)
{
	if (rdsock_free_mr(key->fd, 0, false))
		fail("expected RDS_FREE_MR to take cookie 0, but got: %m");
}

void key_expect_intact(const struct key *key, const char *when)
{
	const struct buffer *buffer = &key->buffer;
	size_t offset = (uintptr_t)buffer->data % page_size();
	ssize_t bad = buffer_mismatch(buffer, buffer->pattern);

	if (bad >= 0)
		fail("expected the right %zu bytes at offset %zu %s, but they differ at %zd",
		     buffer->size, offset, when, bad);
	if (!buffer_guards_intact(buffer))
		fail("expected no change beside %zu bytes at offset %zu %s, but there was one",
		     buffer->size, offset, when);
}

void key_expect_reply(struct key *key, const struct job *job)
{
	job_await_reply(job);
	if (!job->replied || job->outcome.status != RDS_RDMA_SUCCESS)
		job_expect_success(job);
	if (job->order.action == ACTION_WRITE)
		key->buffer.pattern = job->order.pattern;
	key_expect_intact(key, job->order.action == ACTION_WRITE ? "after a WRITE" :
								   "after a READ");
}

void key_expect_success(struct key *key, const struct job *job)
{
	key_expect_reply(key, job);
	job_expect_success(job);
}

void key_use(struct channel *ch, struct key *key, enum action action)
{
	const struct order order = key_order(key, action);

	key_expect_success(key, job_begin(ch, &order, nullptr));
}

void key_expect_refusal(const struct trial *t, const struct job *job, const char *what)
{
	bool both_ours = host_is_ours(&t->hosts->local) && host_is_ours(&t->hosts->peer);
	int status;

	watchdog_stage("waiting for a refusal, and for the connection to come back");
	status = job_await(job);
	/* Stock may end the connection before its device has said why. */
	if (status != RDS_RDMA_REMOTE_ERROR && (both_ours || status != RDS_RDMA_DROPPED))
		fail("expected RDS_RDMA_REMOTE_ERROR for %s, but got %s",
		     what, rdsock_status_name(status));
	if (job->replied)
		fail("expected no message with %s, which was refused, but it arrived", what);
}
