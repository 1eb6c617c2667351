// SPDX-License-Identifier: GPL-2.0
/* Measures the main workloads. A rate has no threshold: it passes if its data verify. */
#include "checks.h"
#include "client.h"

static const struct load {
	enum workload workload;
	__u64 size, depth;
} loads[] = {
	[RATE_STREAM] = { WORK_STREAM, 64, 1 },
	[RATE_STREAM_LARGE] = { WORK_STREAM, 64 * KIB, 1 },
	[RATE_RPC] = { WORK_RPC, 64, 1 },
	[RATE_RPC_DEEP] = { WORK_RPC, 256, 32 },
	[RATE_WRITE] = { WORK_WRITE, 8 * KIB, 32 },
	[RATE_READ] = { WORK_READ, 8 * KIB, 32 },
	[RATE_WRITE_LARGE] = { WORK_WRITE, 64 * KIB, 8 },
	[RATE_READ_LARGE] = { WORK_READ, 64 * KIB, 8 },
};

void check_rate(struct trial *t)
{
	const struct load *load = &loads[t->variant];
	struct params *p = &t->cmd.params;
	struct rate *rate = &t->result->rate;
	char latency[FAIL_TEXT_MAX] = "";

	p->workload = load->workload;
	p->size = load->size;
	p->reply = load->size;
	p->depth = load->depth;
	trial_connect(t, 1, 1);
	client_measure(t->ch->session);

	*rate = meter_rate(p);
	if (rate->p50_us > 0)
		snprintf(latency, sizeof(latency), ", latency p50 %.1f us, p99 %.1f us",
			 rate->p50_us, rate->p99_us);
	trial_detail(t, "%.1f ops/s, %.2f MiB/s%s", rate->ops_per_s, rate->mib_per_s, latency);
}
