// SPDX-License-Identifier: GPL-2.0
/* Switches that make a device fail or look small, for tests. */
#include <linux/debugfs.h>
#include <linux/moduleparam.h>

#include "ib_base.h"

struct fault_attr rds_ib_faults[RDS_IB_FAULTS] = {
	[0 ... RDS_IB_FAULTS - 1] = FAULT_ATTR_INITIALIZER
};

bool rds_ib_small_limits;
module_param_named(small_limits, rds_ib_small_limits, bool, 0444);
MODULE_PARM_DESC(small_limits, "For tests: clamp every device to the worst known limits");

/* Add the switches to the module's folder in debugfs. Context: Module init. */
void rds_ib_fault_init(struct dentry *parent)
{
	static const char *const names[RDS_IB_FAULTS] = {
		[RDS_IB_FAULT_POST] = "fail_post",
		[RDS_IB_FAULT_MAP] = "fail_map",
		[RDS_IB_FAULT_FLUSH] = "fail_flush",
	};

	for (int fault = 0; fault < RDS_IB_FAULTS; fault++) {
		rds_ib_faults[fault].verbose = 0;
		fault_create_debugfs_attr(names[fault], parent, &rds_ib_faults[fault]);
	}
}
