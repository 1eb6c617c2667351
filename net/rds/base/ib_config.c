// SPDX-License-Identifier: GPL-2.0
/* The module's global state: its parameters, the net.rds.ib sysctls, and its workqueue. */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sysctl.h>
#include <net/net_namespace.h>

#include "ib_base.h"

struct workqueue_struct *rds_ib_wq;
bool rds_ib_unloading;

struct rds_ib_config rds_ib_config = {
	.mr_8k_pool_size = 348160,
	.mr_1m_pool_size = 16384,
	/* 7 means for ever on some devices, and 1 gives up at 1% loss. */
	.retry_count = 6,
	.prefer_frmr = true,
	/* Devices round queues up to a power of two; this stays below one. */
	.max_send_wr = 120,
	.max_unsignaled_wr = 16,
	.max_connections = 16384,
	.mr_grace_ms = 4,
};

module_param_named(rds_ib_mr_8k_pool_size, rds_ib_config.mr_8k_pool_size, uint, 0444);
MODULE_PARM_DESC(rds_ib_mr_8k_pool_size, "Most regions of up to 8 KiB, per device");
module_param_named(rds_ib_mr_1m_pool_size, rds_ib_config.mr_1m_pool_size, uint, 0444);
MODULE_PARM_DESC(rds_ib_mr_1m_pool_size, "Most larger regions, per device");
module_param_named(rds_ib_retry_count, rds_ib_config.retry_count, uint, 0444);
MODULE_PARM_DESC(rds_ib_retry_count, "Retransmissions before a connection resets (0 to 7)");
module_param_named(prefer_frmr, rds_ib_config.prefer_frmr, bool, 0644);
MODULE_PARM_DESC(prefer_frmr, "Pipeline RDS_CMSG_RDMA_MAP's registration with its message");

static unsigned int max_chain = 64;
static unsigned int max_ack_timeout = 31;
static unsigned int max_grace_ms = 60 * MSEC_PER_SEC;

#define SETTING(name, handler, least, most) {		\
	.procname = #name,				\
	.data = &rds_ib_config.name,			\
	.maxlen = sizeof(rds_ib_config.name),		\
	.mode = 0644,					\
	.proc_handler = handler,			\
	.extra1 = least,				\
	.extra2 = most,					\
}

static struct ctl_table settings[] = {
	SETTING(max_send_wr, proc_douintvec_minmax, SYSCTL_ONE, NULL),
	SETTING(max_recv_wr, proc_douintvec_minmax, NULL, NULL),
	SETTING(max_unsignaled_wr, proc_douintvec_minmax, SYSCTL_ONE, &max_chain),
	SETTING(max_recv_allocation, proc_doulongvec_minmax, NULL, NULL),
	SETTING(flow_control, proc_douintvec_minmax, NULL, NULL),
	SETTING(max_connections, proc_douintvec_minmax, NULL, NULL),
	SETTING(mr_grace_ms, proc_douintvec_minmax, NULL, &max_grace_ms),
	SETTING(ack_timeout, proc_douintvec_minmax, NULL, &max_ack_timeout),
#ifndef register_net_sysctl	/* a macro since tables lost their end marker */
	{ }
#endif
};

static struct ctl_table_header *settings_header;

/* Context: Module init. Return: 0 or -ENOMEM. */
int rds_ib_base_init(void)
{
	rds_ib_wq = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
	if (!rds_ib_wq)
		return -ENOMEM;
	rds_ib_config.max_recv_allocation = totalram_pages() / 3 * (PAGE_SIZE / SZ_4K);
	settings_header = register_net_sysctl(&init_net, "net/rds/ib", settings);
	if (settings_header)
		return 0;
	destroy_workqueue(rds_ib_wq);
	return -ENOMEM;
}

/* Context: Module exit, when no work is pending any more. */
void rds_ib_base_exit(void)
{
	unregister_net_sysctl_table(settings_header);
	destroy_workqueue(rds_ib_wq);
}
