// SPDX-License-Identifier: GPL-2.0
/*
 * The backend with the contract of Fast Memory Regions: it needs no connection, the key
 * works as soon as the call returns, and regions are unmapped in batches.
 *
 * The FMR verbs left Linux in 5.8. This keeps their contract with a REG_MR that the
 * caller waits for on its shard's loopback QP.
 */
#include "ib_mr_priv.h"

static int rds_ib_fmr_reg(struct rds_ib_mr *mr)
{
	rds_ib_count(mr_sleeps);
	if (rds_ib_loopback_run(rds_ib_shard_loopback(mr->shard), &mr->reg.wr)) {
		mr->needs_destroy = true;
		/* The program's next attempt gets a new QP. */
		return -EAGAIN;
	}
	rds_ib_count(fmr_registrations);
	return 0;
}

static bool rds_ib_fmr_is_done(const struct rds_ib_mr *mr)
{
	return true;
}

/* rds_ib_fmr_reg() has waited already. */
static void rds_ib_fmr_wait(struct rds_ib_mr *mr, bool abandon)
{
}

const struct rds_ib_mr_ops rds_ib_fmr_ops = {
	.reg = rds_ib_fmr_reg,
	.is_done = rds_ib_fmr_is_done,
	.wait = rds_ib_fmr_wait,
};
