/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_TRACE_H
#define _RDS_IB_TRACE_H

#include "ib_endpoint.h"

#include <trace/events/rds_rdma.h>

#endif
