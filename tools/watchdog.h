/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_WATCHDOG_H
#define TOOLS_WATCHDOG_H

#include <linux/types.h>

constexpr __u64 NS_PER_MS = 1000000;

/* Reads the monotonic clock, which may cost a system call. */
__u64 clock_ns(void);
/* Sleeps for about a millisecond. */
void nap(void);

void watchdog_start(__u64 timeout_ms);
/* After this, no more system calls are interrupted. */
void watchdog_stop(void);
/* Names what the program is doing, for the message about a timeout. */
void watchdog_stage(const char *stage);
/* Records progress. */
void watchdog_feed(void);
/* Handles a tick if one is due, and fails the run if progress has stopped. */
void watchdog_poll(void);
/* Returns clock_ns() as of the last tick handled, at no cost. */
__u64 watchdog_time(void);
__u64 watchdog_longest_gap_ms(void);

/* After the system call @what has failed: returns only if it may be repeated. */
void retry_or_fail(const char *what);

#endif
