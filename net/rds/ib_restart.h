/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_RESTART_H
#define _RDS_IB_RESTART_H

#include <rds/core.h>

/* So many of a peer's first messages are remembered, each by so many of its first bytes. */
#define RDS_IB_FIRST_MESSAGES	64
#define RDS_IB_FIRST_BYTES	64U

/* Starts out zeroed. A connection's receive path has it to itself. */
struct rds_ib_firsts {
	u32 fingerprints[RDS_IB_FIRST_MESSAGES];
};

/* Is this one of the messages that rds_ib_shows_restart() must see? */
static inline bool rds_ib_is_first(const struct rds_header *hdr)
{
	return be64_to_cpu(hdr->h_sequence) - 1 < RDS_IB_FIRST_MESSAGES;
}

bool rds_ib_shows_restart(struct rds_ib_firsts *firsts, const struct rds_header *hdr,
			  const void *bytes, u32 len, u64 expected);

#endif
