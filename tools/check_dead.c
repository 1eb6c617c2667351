// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that keys die on time. Each key is first seen to work.
 *
 * The server's attempt takes a round trip, which can be longer than the deadline, so
 * VmPin gives the time: pages are unpinned only once their key is dead. The attempt
 * is a READ, which harms nobody if the key has wrongly gone to another program.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "key.h"
#include "watchdog.h"

constexpr size_t SIZE = 8 * KIB;
constexpr size_t OFFSET = 100;

/* The promise is 20 ms on an idle host. A busy one gets this fraction of --timeout. */
constexpr __u64 TIMEOUT_FRACTION = 10;
constexpr long LONGEST_GRACE_MS = 1000;
constexpr unsigned int STOCK_FRAMES = 256;
/* Without VmPin, one slow round trip can make a late death look prompt. */
constexpr unsigned int STOCK_ROUNDS = 5;

static struct key key;

static void send_and_write(struct trial *t, struct key *fresh, __u64 flags)
{
	key_prepare(fresh, SIZE, OFFSET, flags);
	key_expect_success(fresh, key_send(t, fresh, key_order(fresh, ACTION_WRITE)));
}

static void connect_and_write(struct trial *t, __u64 flags)
{
	trial_connect(t, 1, 1);
	send_and_write(t, &key, flags);
}

static void expect_unpinned(const char *when)
{
	long kib = host_pinned_kib();

	if (kib)
		fail("expected no pinned pages %s, but VmPin is %ld kB", when, kib);
}

static void expect_dead(struct trial *t, const char *when)
{
	const struct order order = key_order(&key, ACTION_READ);
	char what[FAIL_TEXT_MAX];

	expect_unpinned(when);
	snprintf(what, sizeof(what), "a READ %s", when);
	key_expect_refusal(t, job_begin(t->ch, &order, nullptr), what);
}

void check_pinned(struct trial *t)
{
	long expected = (OFFSET + SIZE + page_size() - 1) / page_size() * page_size() / KIB;
	long found;

	connect_and_write(t, 0);
	found = host_pinned_kib();
	if (found != expected)
		fail("expected a VmPin of %ld kB, but it is %ld kB", expected, found);
}

void check_dead_invalidate(struct trial *t)
{
	connect_and_write(t, 0);
	key_free(&key, true);
	expect_dead(t, "after a free with RDS_RDMA_INVALIDATE");
}

void check_dead_flush(struct trial *t)
{
	connect_and_write(t, 0);
	key_free(&key, false);
	key_flush(&key);
	expect_dead(t, "after a free of cookie 0");
}

void check_dead_close(struct trial *t)
{
	trial_connect(t, 1, 1);
	key_prepare(&key, SIZE, OFFSET, 0);
	key_register(t, &key, key_open_socket(t));
	key_use(t->ch, &key, ACTION_READ);
	close(key.fd);
	expect_dead(t, "after a close");
}

/* Returns false if the child has exited, and not just stopped. */
static bool await_stop(pid_t child)
{
	int status;

	while (waitpid(child, &status, WUNTRACED) < 0)
		retry_or_fail("waitpid");
	return WIFSTOPPED(status);
}

/* Returns a stopped child that has registered its copy of the buffer. */
static pid_t fork_owner(const struct trial *t)
{
	rds_rdma_cookie_t *cookie = alloc_shared(sizeof(*cookie));
	pid_t owner = trial_fork(t);

	if (!owner) {
		on_failure(nullptr);
		key_register(t, &key, key_open_socket(t));
		*cookie = key.cookie;
		kill(getpid(), SIGSTOP);
		exit(EXIT_SUCCESS);
	}
	watchdog_stage("waiting for the process that owns the key");
	if (!await_stop(owner))
		fail("expected a process to hold a key, but it has ended");
	key.cookie = *cookie;
	return owner;
}

void check_dead_exit(struct trial *t)
{
	pid_t owner;

	trial_connect(t, 1, 1);
	key_prepare(&key, SIZE, OFFSET, 0);
	owner = fork_owner(t);
	key_use(t->ch, &key, ACTION_READ);
	kill(owner, SIGKILL);
	watchdog_stage("waiting for the key's owner to exit");
	await_stop(owner);
	expect_dead(t, "after the owner's exit");
}

static void use_once_and_invalidate(struct trial *t)
{
	const struct job *job;

	key_prepare(&key, SIZE, OFFSET, RDS_RDMA_USE_ONCE | RDS_RDMA_INVALIDATE);
	job = key_send(t, &key, key_order(&key, ACTION_WRITE));
	job_await_reply(job);
	if (!job->replied)
		job_expect_success(job);
	expect_dead(t, "after the reply to a use-once key with RDS_RDMA_INVALIDATE");
	key_expect_success(&key, job);
}

void check_dead_once_invalidate(struct trial *t)
{
	unsigned int rounds = host_is_ours(&t->hosts->local) ? 1 : STOCK_ROUNDS;

	trial_connect(t, 1, 1);
	while (rounds--)
		use_once_and_invalidate(t);
}

/* Returns how long a released key may live, or skips the check. */
static __u64 allowance_ms(struct trial *t)
{
	long grace = host_grace_ms();

	if (grace > LONGEST_GRACE_MS)
		trial_skip(t, "net.rds.ib.mr_grace_ms is over a second");
	return (grace > 0 ? grace : 0) + t->cmd.params.timeout_ms / TIMEOUT_FRACTION;
}

/* A key that a stock peer has used is kept until it uses another, enough frames later. */
static void end_retention(struct trial *t)
{
	static struct key other;

	for (unsigned int i = 0; i < STOCK_FRAMES; i++)
		server_sync(t->ch);
	send_and_write(t, &other, 0);
	key_free(&other, true);
}

static void expect_dead_within(struct trial *t, __u64 ms, const char *event)
{
	bool ours = host_is_ours(&t->hosts->local);
	char when[FAIL_TEXT_MAX / 2];
	__u64 began;

	if (ours && !host_is_ours(&t->hosts->peer))
		end_retention(t);
	began = clock_ns();
	/* Stock shows nothing in VmPin, so it gets all of the time. */
	while ((!ours || host_pinned_kib()) && clock_ns() - began < ms * NS_PER_MS)
		trial_sleep(1);
	trial_detail(t, "within %.1f ms", (clock_ns() - began) / 1e6);
	snprintf(when, sizeof(when), "%llu ms after %s", (clock_ns() - began) / NS_PER_MS, event);
	expect_dead(t, when);
}

void check_dead_once(struct trial *t)
{
	__u64 ms = allowance_ms(t);

	connect_and_write(t, RDS_RDMA_USE_ONCE);
	expect_dead_within(t, ms, "the use of a use-once key");
}

void check_dead_free(struct trial *t)
{
	__u64 ms = allowance_ms(t);

	connect_and_write(t, 0);
	key_free(&key, false);
	expect_dead_within(t, ms, "a free");
}
