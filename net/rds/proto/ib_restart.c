// SPDX-License-Identifier: GPL-2.0
/*
 * Noticing that a stock peer has restarted, which its format does not say.
 *
 * Such a peer counts from 1 again. If a reset then turns its first messages into
 * retransmissions, the socket layer takes them for duplicates, and they are lost. But
 * a true duplicate is a message that has come before, and not very long ago.
 */
#include <linux/jhash.h>

#include "ib_proto.h"

/* Stock asks for an ack at every ninth message, and its queues are a quarter of this. */
#define MOST_UNACKED	4096

/**
 * rds_ib_shows_restart - remember one of a peer's first messages, and judge it
 * @firsts: what has come on this connection
 * @hdr: the message's header, for which rds_ib_is_first_msg() is true
 * @bytes: the start of its payload
 * @len: their number
 * @expected: the sequence number below which the socket layer sees duplicates
 *
 * Return: true if the message is below @expected, and is no duplicate.
 */
bool rds_ib_shows_restart(struct rds_ib_first_msgs *firsts, const struct rds_header *hdr,
			  const void *bytes, u32 len, u64 expected)
{
	u32 seed = jhash_3words(be32_to_cpu(hdr->h_len), be16_to_cpu(hdr->h_sport),
				be16_to_cpu(hdr->h_dport), 0);
	/* Zero stands for a message that has never come. */
	u32 fingerprint = jhash(bytes, len, seed) | 1;
	u64 seq = be64_to_cpu(hdr->h_sequence);
	bool known = firsts->fingerprints[seq - 1] == fingerprint;

	firsts->fingerprints[seq - 1] = fingerprint;
	return seq < expected && (!known || expected - seq > MOST_UNACKED);
}
