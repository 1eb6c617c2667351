/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that differs between the supported kernels.
 *
 * Vendors backport freely, so nothing here tests a version number. Kbuild looks
 * for each feature in the target's headers, or in the BTF of its rds.ko, and
 * defines an RDS_IB_HAVE_* macro if it is there.
 */
#ifndef _RDS_IB_COMPAT_H
#define _RDS_IB_COMPAT_H

#include <linux/dma-mapping.h>
#include <linux/hrtimer.h>
#include <linux/workqueue.h>
#include <rds/core.h>

#ifndef DMA_ATTR_DEBUGGING_IGNORE_CACHELINES
#define DMA_ATTR_DEBUGGING_IGNORE_CACHELINES	0
#endif

#ifndef RDS_IB_HAVE_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer,
				 enum hrtimer_restart (*expire)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = expire;
}
#endif

/**
 * rds_ib_path_wq - the workqueue on which the socket layer runs a path's work items
 * @path: the path
 *
 * An item must be queued there and nowhere else. On two workqueues it could run
 * twice at once, and the socket layer's cancel would wait for only one of the runs.
 *
 * Context: Any.
 * Return: the path's own workqueue, or the one that older kernels share among all.
 */
static inline struct workqueue_struct *rds_ib_path_wq(const struct rds_conn_path *path)
{
#ifdef RDS_IB_HAVE_PATH_WQ
	return path->cp_wq;
#else
	return rds_wq;
#endif
}

#endif
