/* SPDX-License-Identifier: GPL-2.0 */
/* The socket layer's share of the wire format, as docs/wire-format.md gives it. */
#ifndef SHIM_RDS_CORE_H
#define SHIM_RDS_CORE_H

#include "../kernel.h"

#define RDS_MAX_MSG_SIZE	1048576
#define RDS_CONG_MAP_BYTES	8192
#define RDS_FLAG_CONG_BITMAP	0x01
#define RDS_FLAG_ACK_REQUIRED	0x02
#define RDS_FLAG_RETRANSMITTED	0x04
#define RDS_FLAG_PROBE_PORT	1
#define RDS_EXTHDR_RDMA		2
#define RDS_EXTHDR_RDMA_DEST	3
#define RDS_RDMA_SUCCESS	0
#define RDS_RDMA_REMOTE_ERROR	1
#define RDS_RDMA_DROPPED	3

struct rds_header {
	__be64 h_sequence;
	__be64 h_ack;
	__be32 h_len;
	__be16 h_sport;
	__be16 h_dport;
	u8 h_flags;
	u8 h_credit;
	u8 h_padding[4];
	__sum16 h_csum;
	u8 h_exthdr[16];
};

#endif
