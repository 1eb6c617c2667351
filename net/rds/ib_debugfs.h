/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_DEBUGFS_H
#define _RDS_IB_DEBUGFS_H

void rds_ib_debugfs_init(void);
void rds_ib_debugfs_exit(void);

#endif
