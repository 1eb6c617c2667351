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
#include <linux/shrinker.h>
#include <linux/slab.h>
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

/* Return a registered shrinker that has the callbacks of @model, or NULL. Context: May sleep. */
static inline struct shrinker *rds_ib_shrinker_create(const struct shrinker *model)
{
#ifdef RDS_IB_HAVE_SHRINKER_ALLOC
	struct shrinker *shrinker = shrinker_alloc(0, KBUILD_MODNAME);

	if (!shrinker)
		return NULL;
	shrinker->count_objects = model->count_objects;
	shrinker->scan_objects = model->scan_objects;
	shrinker_register(shrinker);
	return shrinker;
#else
	struct shrinker *shrinker = kmemdup(model, sizeof(*model), GFP_KERNEL);

	if (shrinker && !register_shrinker(shrinker, KBUILD_MODNAME))
		return shrinker;
	kfree(shrinker);
	return NULL;
#endif
}

#ifndef RDS_IB_HAVE_SHRINKER_ALLOC
static inline void shrinker_free(struct shrinker *shrinker)
{
	unregister_shrinker(shrinker);
	kfree(shrinker);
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
