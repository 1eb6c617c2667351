// SPDX-License-Identifier: GPL-2.0
/*
 * Timekeeping that stays off the hot paths. A periodic signal raises a flag and
 * interrupts whichever call is blocked; the clock is read once per tick.
 *
 * SO_SNDTIMEO could not do this job: a send to a congested port ignores it.
 */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "util.h"
#include "watchdog.h"

constexpr __u64 NS_PER_S = 1000 * NS_PER_MS;
constexpr int TICK_US = 50000;

static atomic_bool tick_due;

static struct {
	const char *stage;
	bool fed;		/* since the last tick */
	__u64 now;
	__u64 last_fed;
	__u64 longest_gap;
	__u64 timeout;
} dog;

__u64 clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

void nap(void)
{
	usleep(1000);
}

static void on_tick(int)
{
	tick_due = true;
}

void watchdog_start(__u64 timeout_ms)
{
	const struct itimerval timer = { { 0, TICK_US }, { 0, TICK_US } };
	const struct sigaction action = { .sa_handler = on_tick };

	dog.timeout = timeout_ms * NS_PER_MS;
	dog.now = clock_ns();
	dog.last_fed = dog.now;
	if (sigaction(SIGALRM, &action, nullptr) ||
	    setitimer(ITIMER_REAL, &timer, nullptr))
		fail("cannot start the timer: %m");
}

void watchdog_stop(void)
{
	const struct itimerval off = {};

	setitimer(ITIMER_REAL, &off, nullptr);
}

void watchdog_stage(const char *stage)
{
	dog.stage = stage;
}

void watchdog_feed(void)
{
	dog.fed = true;
}

void watchdog_poll(void)
{
	__u64 gap;

	if (!tick_due)
		return;
	tick_due = false;
	dog.now = clock_ns();
	if (dog.fed)
		dog.last_fed = dog.now;
	dog.fed = false;

	gap = dog.now - dog.last_fed;
	if (gap > dog.longest_gap)
		dog.longest_gap = gap;
	if (gap >= dog.timeout)
		fail("timeout: no progress for %llu ms while %s",
		     gap / NS_PER_MS, dog.stage);
}

__u64 watchdog_time(void)
{
	return dog.now;
}

__u64 watchdog_longest_gap_ms(void)
{
	return dog.longest_gap / NS_PER_MS;
}

void retry_or_fail(const char *what)
{
	/* Registration may give EAGAIN, even on a blocking socket. */
	if (errno == EAGAIN)
		nap();
	else if (errno != EINTR)
		fail("%s: %m", what);
	watchdog_poll();
}
