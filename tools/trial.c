// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps qualify's checks apart. Each has its own process, sockets, keys and session
 * with the server, so all that a failed one leaves behind goes with its exit.
 *
 * The child's watchdog ends a check that waits in vain. The parent's time limit is
 * for one that is stuck in the kernel, or that crawls.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "buffer.h"
#include "client.h"
#include "trial.h"
#include "watchdog.h"

/* A check's time limit is this many times the sum of --timeout, --seconds and --warmup. */
constexpr __u64 LIMIT_FACTOR = 5;
constexpr __u64 KILL_WAIT_MS = 1000;
constexpr useconds_t POLL_US = 100000;

pid_t trial_fork(const struct trial *t)
{
	pid_t child;

	if (fflush(stdout))
		fail("writing the result: %m");
	child = fork();
	if (child < 0)
		fail("fork: %m");
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	watchdog_stage("opening sockets");
	watchdog_start(t->cmd.params.timeout_ms);
	return 0;
}

/* A child that is stuck for good must not keep the reader of our output waiting. */
static void discard_output(void)
{
	int null = open("/dev/null", O_WRONLY);

	if (null < 0 || dup2(null, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0)
		fail("/dev/null: %m");
	close(null);
}

static void on_child(int)
{
}

/* Returns false if the child is still there after @ms. Its exit cuts the sleep short. */
static bool await_exit(pid_t child, __u64 ms, int *status)
{
	const struct sigaction action = { .sa_handler = on_child, .sa_flags = SA_RESTART };
	__u64 deadline = clock_ns() + ms * NS_PER_MS;

	sigaction(SIGCHLD, &action, nullptr);
	while (waitpid(child, status, WNOHANG) != child) {
		if (clock_ns() >= deadline)
			return false;
		usleep(POLL_US);
	}
	return true;
}

/* Returns the child's result, as a failure if the child has not ended well. */
static struct result collect(const struct trial *t, pid_t child)
{
	const struct params *p = &t->cmd.params;
	__u64 limit_ms = LIMIT_FACTOR * (p->timeout_ms + p->run_ms + p->warmup_ms);
	int status = 0;
	bool ended = await_exit(child, limit_ms, &status);
	struct result result = *t->result;

	if (!ended) {
		kill(child, SIGKILL);
		await_exit(child, KILL_WAIT_MS, &status);
	}
	if (!ended || status)
		result.verdict = VERDICT_FAIL;
	if (!ended && !*result.failure)
		snprintf(result.failure, sizeof(result.failure),
			 "expected the check to end within %llu ms, but it did not", limit_ms);
	if (WIFSIGNALED(status) && !*result.failure)
		snprintf(result.failure, sizeof(result.failure),
			 "expected a verdict, but the check died: %s", strsignal(WTERMSIG(status)));
	return result;
}

struct result trial_run(struct trial *t, void (*check)(struct trial *t))
{
	__u64 began = clock_ns();
	struct result result;
	pid_t child;

	/* It is never reused, since a child that was given up may yet write to it. */
	t->result = alloc_shared(sizeof(*t->result));
	child = trial_fork(t);
	if (!child) {
		record_failure(t->result->failure);
		discard_output();
		seed_patterns(t->cmd.params.seed);
		check(t);
		trial_end(t, VERDICT_PASS);
	}
	result = collect(t, child);
	result.seconds = (clock_ns() - began) / 1e9;
	return result;
}

void trial_connect(struct trial *t, unsigned int sockets, unsigned int lanes)
{
	struct params *p = &t->cmd.params;

	p->sockets = sockets;
	p->lanes = lanes;
	if (p->workload == WORK_QUALIFY)
		p->verify = VERIFY_FULL;
	params_complete(p);
	t->ch = client_connect(&t->cmd)->channels;
	t->result->connected = true;
	t->began = clock_ns();
}

bool trial_has_time(const struct trial *t, unsigned int factor)
{
	return clock_ns() - t->began < factor * t->cmd.params.run_ms * NS_PER_MS;
}

void trial_detail(struct trial *t, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(t->result->detail, sizeof(t->result->detail), format, args);
	va_end(args);
}

[[noreturn]] void trial_end(struct trial *t, enum verdict verdict)
{
	if (t->ch)
		client_leave();
	t->result->verdict = verdict;
	exit(EXIT_SUCCESS);
}

[[noreturn]] void trial_skip(struct trial *t, const char *reason)
{
	trial_detail(t, "%s", reason);
	trial_end(t, VERDICT_SKIP);
}

void trial_sleep(__u64 ms)
{
	__u64 deadline = clock_ns() + ms * NS_PER_MS;

	for (__u64 now = clock_ns(); now < deadline; now = clock_ns())
		usleep((deadline - now) / 1000);
	watchdog_feed();
}
