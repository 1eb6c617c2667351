// SPDX-License-Identifier: GPL-2.0
/*
 * The backend with the contract of Fast Memory Regions: it needs no connection,
 * the key works as soon as the call returns, regions are unmapped in batches,
 * and an MR is destroyed after a number of remaps.
 *
 * The FMR verbs left Linux in 5.8. This keeps their contract with a REG_MR that
 * the caller waits for on the device's loopback QP.
 */
#include "ib_device.h"
#include "ib_stats.h"

static int fmr_reg(struct rds_ib_mr *mr)
{
	rds_ib_count(mr_sleeps);
	if (rds_ib_loopback_run(mr->pool->dev, &mr->reg.wr)) {
		mr->doubtful = true;
		/* The next attempt gets a new QP. */
		return -EAGAIN;
	}
	rds_ib_count(fmr_registrations);
	return 0;
}

const struct rds_ib_mr_backend rds_ib_fmr_backend = {
	.reg = fmr_reg,
	/* Before the key's low byte comes round */
	.max_remaps = 200,
};
