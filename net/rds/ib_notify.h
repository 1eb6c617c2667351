/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_NOTIFY_H
#define _RDS_IB_NOTIFY_H

#include "ib_queue.h"

bool rds_ib_notify_take_over(struct rds_ib_entry *entry);
bool rds_ib_notify_hand_back(struct rds_ib_entry *entry);
void rds_ib_notify(struct rds_ib_entry *entry, int status);

#endif
