// SPDX-License-Identifier: GPL-2.0
/* The memory layer as a whole: its start and end, each device's, and the shrinker for all pools. */
#include "ib_mr_priv.h"

static struct shrinker *rds_ib_shrinker;

/* Apply rds_ib_pool_shrink() to all pools, until @most MRs have been found. */
static unsigned long rds_ib_pools_shrink(unsigned long most)
{
	struct rds_ib_device *dev;
	unsigned long count = 0;

	rds_ib_for_each_device(dev)
		for (int id = 0; id < RDS_IB_POOLS && (!most || count < most); id++)
			count += rds_ib_pool_shrink(rds_ib_pool(dev, id), most ? most - count : 0);
	return count;
}

static unsigned long rds_ib_pools_count(struct shrinker *shrinker, struct shrink_control *control)
{
	return rds_ib_pools_shrink(0);
}

static unsigned long rds_ib_pools_scan(struct shrinker *shrinker, struct shrink_control *control)
{
	return rds_ib_pools_shrink(control->nr_to_scan) ?: SHRINK_STOP;
}

/* Context: Module init, before any device is added. Return: 0 or -ENOMEM. */
int rds_ib_mr_init(void)
{
	static const struct shrinker model = {
		.count_objects = rds_ib_pools_count,
		.scan_objects = rds_ib_pools_scan,
		.seeks = DEFAULT_SEEKS,
	};
	int ret = rds_ib_keys_init();

	if (ret)
		return ret;
	rds_ib_retain_init();
	rds_ib_shrinker = rds_ib_shrinker_create(&model);
	if (rds_ib_shrinker)
		return 0;
	rds_ib_keys_exit();
	return -ENOMEM;
}

/* Context: Module exit, when no device and no region is left. */
void rds_ib_mr_exit(void)
{
	shrinker_free(rds_ib_shrinker);
	rds_ib_owners_exit();
	rds_ib_keys_exit();
}

/* Set up a new device's pools, empty. An eighth of its MRs is left to others. Context: Any. */
void rds_ib_mr_add_device(struct rds_ib_device *dev)
{
	u32 eighth = (dev->ib->attrs.max_mr - RDS_IB_POOLS * RDS_IB_ROTATION) / 8;

	rds_ib_senders_init(dev);
	rds_ib_reg_queue_init(dev);
	rds_ib_atomics_init(dev);
	rds_ib_pool_init(dev, RDS_IB_POOL_8K, min(rds_ib_config.mr_8k_pool_size, 6 * eighth),
			 SZ_8K);
	rds_ib_pool_init(dev, RDS_IB_POOL_1M, min(rds_ib_config.mr_1m_pool_size, eighth), SZ_1M);
}

/* Kill every key, held or not, of a device that has no users left. Context: Process; sleeps. */
void rds_ib_mr_remove_device(struct rds_ib_device *dev)
{
	for (int id = 0; id < RDS_IB_POOLS; id++)
		rds_ib_pool_close(rds_ib_pool(dev, id));
	rds_ib_atomics_exit(dev);
	rds_ib_reg_queue_exit(dev);
}
