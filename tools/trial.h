/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_TRIAL_H
#define TOOLS_TRIAL_H

#include "commands.h"
#include "host.h"
#include "meter.h"
#include "util.h"

enum verdict { VERDICT_FAIL, VERDICT_PASS, VERDICT_UNSUPPORTED, VERDICT_SKIP, VERDICTS };

struct result {
	enum verdict verdict;
	char detail[FAIL_TEXT_MAX];	/* of any verdict but a failure */
	char failure[FAIL_TEXT_MAX];
	bool connected;			/* the server has answered */
	double seconds;
	__u64 largest_region;		/* if it was measured */
	struct rate rate;		/* likewise */
};

struct hosts {
	struct host local, peer;
};

/* One run of one check, in a process of its own. */
struct trial {
	struct command cmd;
	struct hosts *hosts;
	int variant;			/* tells apart checks that share a function */
	struct result *result;
	struct channel *ch;		/* the first of the session's */
	__u64 began;			/* when it had connected */
};

/*
 * Runs @check in a child, and returns its result within a time limit, whatever the
 * child does. A check passes by returning, and fails by fail().
 */
struct result trial_run(struct trial *t, void (*check)(struct trial *t));

/* The calls below are for the check. */

/* Opens a session with so many channels, on so many types of service. */
void trial_connect(struct trial *t, unsigned int sockets, unsigned int lanes);
/* Whether less than @factor times --seconds has passed since then. */
bool trial_has_time(const struct trial *t, unsigned int factor);
/* Says what the check has found. */
[[gnu::format(printf, 2, 3)]] void trial_detail(struct trial *t, const char *format, ...);
/* Ends the check with a verdict other than a failure. */
[[noreturn]] void trial_end(struct trial *t, enum verdict verdict);
[[noreturn]] void trial_skip(struct trial *t, const char *reason);
/* Forks a child that dies with its parent and has a watchdog. Returns like fork(). */
pid_t trial_fork(const struct trial *t);
/* Sleeps without troubling the watchdog. */
void trial_sleep(__u64 ms);

#endif
