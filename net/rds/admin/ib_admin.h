/* SPDX-License-Identifier: GPL-2.0 */
/* The admin layer: what an administrator sees, in debugfs and through rds-info. */
#ifndef _RDS_IB_ADMIN_H
#define _RDS_IB_ADMIN_H

#include "../conn/ib_conn.h"

/* These are for module init and exit. */
void rds_ib_debugfs_init(void);
void rds_ib_debugfs_exit(void);
void rds_ib_info_init(void);
void rds_ib_info_exit(void);

#endif
