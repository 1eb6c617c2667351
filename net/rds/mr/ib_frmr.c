// SPDX-License-Identifier: GPL-2.0
/*
 * The pipelined backend, which returns before its REG_MR has run.
 *
 * The REG_MR joins its shard's queue (ib_reg_queue.c). It is posted ahead of the message that
 * carries its key if that message's send queue is idle, and otherwise on the loopback QP.
 *
 * After a reset that message is sent again with the same key, so the key must survive the
 * QP. A flushed REG_MR may or may not have run. It is replayed alone on a QP of its own,
 * where success and "already valid" both leave the key alive. The MR is then destroyed
 * after this use.
 */
#include <linux/delay.h>

#include "ib_mr_priv.h"

#define REPLAY_PAUSE_MS		10

static int rds_ib_frmr_reg(struct rds_ib_mr *mr)
{
	rds_ib_reg_enqueue(mr);
	rds_ib_count(frmr_registrations);
	return 0;
}

static bool rds_ib_frmr_is_done(const struct rds_ib_mr *mr)
{
	/* Pairs with rds_ib_reg_set_state(), so that mr->needs_destroy is seen. */
	return smp_load_acquire(&mr->reg_state) == RDS_IB_REG_OVER;
}

static void rds_ib_frmr_wait(struct rds_ib_mr *mr, bool abandon)
{
	if (!rds_ib_frmr_is_done(mr))
		rds_ib_reg_wait(mr, abandon);
}

static bool rds_ib_frmr_try_replay(struct rds_ib_mr *mr, const struct rds_ib_address *addr)
{
	int ret = -ENOMEM;

	if (rds_ib_mr_prepare_replay(mr))
		ret = rds_ib_loopback_run_once(mr->pool->dev, addr, &mr->reg.wr);
	return !ret || ret == -EIO;
}

static void rds_ib_frmr_replay(struct rds_ib_mr *mr, int *pauses)
{
	mr->needs_destroy = true;
	/* The loss of the MR's address may be what flushed it, so any GID is tried too. */
	while (!rds_ib_device_is_dying(mr->pool->dev) && !rds_ib_frmr_try_replay(mr, &mr->addr) &&
	       !rds_ib_frmr_try_replay(mr, NULL)) {
		if (--*pauses < 0) {
			rds_ib_mr_give_up(mr);
			return;
		}
		msleep(REPLAY_PAUSE_MS);
	}
}

const struct rds_ib_mr_ops rds_ib_frmr_ops = {
	.reg = rds_ib_frmr_reg,
	.is_done = rds_ib_frmr_is_done,
	.wait = rds_ib_frmr_wait,
	.replay = rds_ib_frmr_replay,
};
