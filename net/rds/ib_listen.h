/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_LISTEN_H
#define _RDS_IB_LISTEN_H

int rds_ib_listen_bind(void);
int rds_ib_listen_start(void);
void rds_ib_listen_stop(void);

#endif
