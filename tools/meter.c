// SPDX-License-Identifier: GPL-2.0
/*
 * Counts operations and their latencies, and prints the result.
 *
 * The measured interval begins and ends at the first completion after a
 * deadline, so that a stream is measured over whole windows.
 */
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>

#include "meter.h"
#include "util.h"
#include "watchdog.h"

/* A prime, so that the sample does not keep to one place in a batch. */
constexpr unsigned int SAMPLE_PERIOD = 17;

/* Latencies keep their leading bit and this many more: an error under 0.4%. */
constexpr int PRECISION = 7;
constexpr size_t BUCKETS = 64 << PRECISION;

constexpr __u64 NEVER = ~0ULL;

struct mark {
	__u64 ns;
	__u64 ops;
};

static atomic_bool interrupted;

static struct {
	bool warming;
	bool stopped;
	__u64 deadline;		/* of the warm-up, then of the run */
	__u64 run_ns;
	struct mark from, to;
	__u64 ops;
	__u64 dropped;
	unsigned int period;
	unsigned int skip;	/* operations before the next timed one */
} meter = { .deadline = NEVER };

static __u64 histogram[BUCKETS];
static __u64 samples;

static void on_interrupt(int)
{
	interrupted = true;
}

void meter_catch_signals(void)
{
	const struct sigaction action = { .sa_handler = on_interrupt, .sa_flags = SA_RESETHAND };

	sigaction(SIGINT, &action, nullptr);
	sigaction(SIGTERM, &action, nullptr);
}

static struct mark mark_now(void)
{
	return (struct mark) { .ns = clock_ns(), .ops = meter.ops };
}

/* The calls of prctl() let a tracer see where the measured interval begins and ends. */
static void begin_interval(void)
{
	prctl(PR_TASK_PERF_EVENTS_ENABLE);
	meter.from = mark_now();
}

void meter_start(const struct params *p, bool time_all)
{
	watchdog_stage("running");
	meter.period = time_all ? 1 : SAMPLE_PERIOD;
	meter.run_ns = p->run_ms * NS_PER_MS;
	meter.warming = p->warmup_ms && !p->count;
	if (meter.warming)
		meter.from = mark_now();
	else
		begin_interval();
	if (!p->count)
		meter.deadline = meter.from.ns +
				 (meter.warming ? p->warmup_ms : p->run_ms) * NS_PER_MS;
}

static void end_warmup(void)
{
	memset(histogram, 0, sizeof(histogram));
	samples = 0;
	meter.warming = false;
	begin_interval();
	meter.deadline = meter.from.ns + meter.run_ns;
}

void meter_stop(void)
{
	if (meter.stopped)
		return;
	meter.stopped = true;
	meter.deadline = NEVER;
	meter.to = mark_now();
	prctl(PR_TASK_PERF_EVENTS_DISABLE);
	watchdog_stage("draining");
}

bool meter_running(void)
{
	if (interrupted)
		meter_stop();
	return !meter.stopped;
}

void meter_count(__u64 ops)
{
	meter.ops += ops;
	if (watchdog_time() < meter.deadline)
		return;
	if (meter.warming)
		end_warmup();
	else
		meter_stop();
}

void meter_drop(void)
{
	meter.dropped++;
	meter_count(0);
}

static size_t bucket_of(__u64 ns)
{
	int shift = 63 - PRECISION - __builtin_clzll(ns | 1 << PRECISION);

	return (shift << PRECISION) + (ns >> shift);
}

static __u64 middle_of(size_t bucket)
{
	int shift = bucket >> PRECISION ? (int)(bucket >> PRECISION) - 1 : 0;

	return ((__u64)(bucket - (shift << PRECISION)) << shift) +
	       (1ULL << shift) / 2;
}

__u64 meter_begin(void)
{
	if (meter.skip) {
		meter.skip--;
		return 0;
	}
	meter.skip = meter.period - 1;
	return clock_ns();
}

void meter_end(__u64 began)
{
	if (began && !meter.stopped) {
		histogram[bucket_of(clock_ns() - began)]++;
		samples++;
	}
	meter_count(1);
}

static double percentile_us(unsigned int percent)
{
	__u64 seen = 0;

	for (size_t i = 0; samples && i < BUCKETS; i++) {
		seen += histogram[i];
		if (seen * 100 >= samples * percent)
			return middle_of(i) / 1e3;
	}
	return 0;
}

static __u64 bytes_per_op(const struct params *p)
{
	if (p->workload == WORK_OPEN || p->workload == WORK_FIRST)
		return 0;
	return p->size + (p->workload == WORK_RPC ? p->reply : 0);
}

struct rate meter_rate(const struct params *p)
{
	struct rate rate = {
		.ops = meter.to.ops - meter.from.ops,
		.seconds = (meter.to.ns - meter.from.ns) / 1e9,
		.p50_us = percentile_us(50),
		.p99_us = percentile_us(99),
	};

	rate.ops_per_s = rate.seconds > 0 ? rate.ops / rate.seconds : 0;
	rate.mib_per_s = rate.ops_per_s * bytes_per_op(p) / (1 << 20);
	return rate;
}

void meter_report(const struct params *p)
{
	const struct rate rate = meter_rate(p);

	if (p->json) {
		printf("{\"ops_per_s\":%.2f,\"mib_per_s\":%.3f,\"ops\":%llu,",
		       rate.ops_per_s, rate.mib_per_s, rate.ops);
		printf("\"total_ops\":%llu,\"seconds\":%.6f,", meter.ops, rate.seconds);
		printf("\"p50_us\":%.1f,\"p99_us\":%.1f,", rate.p50_us, rate.p99_us);
		printf("\"max_gap_ms\":%llu,\"dropped\":%llu}\n",
		       watchdog_longest_gap_ms(), meter.dropped);
		return;
	}
	printf("%s: %.1f ops/s, %.2f MiB/s (%llu in %.3f s)",
	       workload_name(p), rate.ops_per_s, rate.mib_per_s, rate.ops, rate.seconds);
	if (samples)
		printf(", latency p50 %.1f us, p99 %.1f us", rate.p50_us, rate.p99_us);
	if (p->survive || p->verify == VERIFY_FULL)
		printf(", longest gap %llu ms, %llu dropped",
		       watchdog_longest_gap_ms(), meter.dropped);
	putchar('\n');
}
