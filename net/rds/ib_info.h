/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_INFO_H
#define _RDS_IB_INFO_H

void rds_ib_info_init(void);
void rds_ib_info_exit(void);

#endif
