/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_CONFIG_H
#define _RDS_IB_CONFIG_H

#include <linux/types.h>

/* The smallest queue that holds a READ with its sink, a frame and registrations */
#define RDS_IB_MIN_QUEUE	8U

/* docs/configuration.md explains each. Sysctls change at any time: use READ_ONCE(). */
struct rds_ib_config {
	/* Module parameters */
	unsigned int mr_8k_pool_size;
	unsigned int mr_1m_pool_size;
	unsigned int retry_count;
	bool prefer_frmr;

	/* net.rds.ib */
	unsigned int max_send_wr;
	unsigned int max_recv_wr;
	unsigned int max_unsignaled_wr;
	unsigned long max_recv_allocation;
	unsigned int flow_control;
	unsigned int max_connections;
	unsigned int mr_grace_ms;
};

extern struct rds_ib_config rds_ib_config;

int rds_ib_config_init(void);
void rds_ib_config_exit(void);

#endif
