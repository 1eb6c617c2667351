/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_METER_H
#define TOOLS_METER_H

#include "params.h"

/* What the measured interval came to. The latencies are 0 if none was timed. */
struct rate {
	__u64 ops;
	double seconds;
	double ops_per_s, mib_per_s;
	double p50_us, p99_us;
};

/* Makes the first SIGINT or SIGTERM end the run as if its time were up. */
void meter_catch_signals(void);
/* With @time_all every operation is timed, otherwise a sample of them. */
void meter_start(const struct params *p, bool time_all);
/* Whether new operations may begin. Always true if never started. */
bool meter_running(void);
void meter_stop(void);

/* Returns the start time of an operation, or 0 if it is not to be timed. */
[[nodiscard]] __u64 meter_begin(void);
/* Counts one finished operation; @began is what meter_begin() returned. */
void meter_end(__u64 began);
/* Counts finished operations that were not timed. */
void meter_count(__u64 ops);
void meter_drop(void);

struct rate meter_rate(const struct params *p);
void meter_report(const struct params *p);

#endif
