// SPDX-License-Identifier: GPL-2.0
/* The transport's counters, as RDS_INFO_COUNTERS reports them. */
#include "ib_base.h"

DEFINE_PER_CPU(struct rds_ib_stats, rds_ib_stats);

#define COUNTER_NAME(name)	"ib_" #name,

static const char *const counter_names[] = { RDS_IB_COUNTERS(COUNTER_NAME) };

/**
 * rds_ib_stats_sum - add up the counters of all CPUs
 * @sum: receives the totals
 *
 * Context: Any.
 */
void rds_ib_stats_sum(struct rds_ib_stats *sum)
{
	u64 *totals = (u64 *)sum;
	int cpu;

	memset(sum, 0, sizeof(*sum));
	for_each_possible_cpu(cpu) {
		const u64 *counts = (const u64 *)per_cpu_ptr(&rds_ib_stats, cpu);

		for (size_t i = 0; i < ARRAY_SIZE(counter_names); i++)
			totals[i] += counts[i];
	}
}

/**
 * rds_ib_stats_copy - the transport's stats_info_copy
 * @iter: where to copy the counters
 * @room: how many fit there
 *
 * Context: Process; does not sleep.
 * Return: the number of counters, copied or not.
 */
unsigned int rds_ib_stats_copy(struct rds_info_iterator *iter, unsigned int room)
{
	struct rds_ib_stats sum;

	if (room >= ARRAY_SIZE(counter_names)) {
		rds_ib_stats_sum(&sum);
		rds_stats_info_copy(iter, (u64 *)&sum, counter_names, ARRAY_SIZE(counter_names));
	}
	return ARRAY_SIZE(counter_names);
}
