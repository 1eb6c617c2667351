/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Private data, frames and records, as ib_wire.c reads and writes them.
 *
 * "Stock" is the kernel's own RDS transport over RDMA, and its wire format. The fast format
 * is used only between two hosts that both run this module.
 */
#ifndef _RDS_IB_WIRE_H
#define _RDS_IB_WIRE_H

#include <rds/core.h>

#include "ib_reason.h"

#define RDS_IB_PORT_V4		18634
#define RDS_IB_PORT_V6		16385

#define RDS_IB_HDR_SIZE		48U
/* A frame holds one header's worth of bytes and a whole number of chunks. */
#define RDS_IB_CHUNK		4096U
#define RDS_IB_MAX_CHUNKS	16U
/* A payload of up to this size is copied, on both sides. */
#define RDS_IB_COPY_MAX		2048U

/* The newest version of the fast format; 0 stands for stock's format. */
#define RDS_IB_FAST_VERSION	2
/* The first version whose hello says what has arrived, and which has queries */
#define RDS_IB_FAST_RESUMES	2

/* Header flags of the fast format */
#define RDS_IB_FLAG_QUERY	0x08
#define RDS_IB_FLAG_WIDE	0x10
#define RDS_IB_FLAG_VERDICT	0x20
#define RDS_IB_FLAG_HELLO	0x40
#define RDS_IB_FLAG_PAUSE	0x80
#define RDS_IB_FLAGS_NOTICE	(RDS_IB_FLAG_QUERY | RDS_IB_FLAG_VERDICT)

#define RDS_IB_OFFER_MAX	56

/**
 * struct rds_ib_offer - the private data of a connect or an accept
 * @from: the sender's address, IPv4 ones mapped
 * @to: the receiver's address
 * @version: RDS protocol version, major in the high byte
 * @tos: the lane
 * @fast: version of the fast format, or 0 for stock's format
 * @chunks: chunks in the largest frame that the sender receives
 */
struct rds_ib_offer {
	struct in6_addr from;
	struct in6_addr to;
	u16 version;
	u8 tos;
	u8 fast;
	u8 chunks;
};

#define RDS_IB_PROTOCOL_3_1	0x0301

enum rds_ib_record_kind {
	RDS_IB_RECORD_CONTROL,	/* only an ack, credits and flags */
	RDS_IB_RECORD_HELLO,	/* a struct rds_ib_hello */
	RDS_IB_RECORD_QUERY,	/* a struct rds_ib_query */
	RDS_IB_RECORD_VERDICT,	/* the answer to one */
	RDS_IB_RECORD_NOTICE,	/* a struct rds_ib_query for bytes that have been written */
	RDS_IB_RECORD_MAP,	/* a piece of a congestion map */
	RDS_IB_RECORD_DATA,	/* a piece of a message */
};

/**
 * struct rds_ib_record - what follows one header in a frame
 * @kind: what the record is
 * @offset: where in its message or map the piece belongs; 0 starts one
 * @len: bytes of the piece, which follow the header
 * @last: the piece ends its message or map
 * @at: where the piece starts in the frame's body, which follows the first header
 */
struct rds_ib_record {
	enum rds_ib_record_kind kind;
	u32 offset;
	u32 len;
	bool last;
	u32 at;
};

/**
 * struct rds_ib_parser - what a receiver remembers between records
 * @first: header of the first piece of the current message
 * @received: bytes of it so far; 0 between messages
 * @parts: pieces of receive chunks that those bytes lie in
 * @at: the next record's place in its frame's body
 * @fast: version of the fast format, or 0. The caller sets it and zeroes the rest
 * @has_hello: the hello has come
 */
struct rds_ib_parser {
	struct rds_header first;
	u32 received;
	u32 parts;
	u32 at;
	u8 fast;
	bool has_hello;
};

/**
 * struct rds_ib_extensions - what a message's header says about keys
 * @follows_op: the message follows a READ or WRITE of its sender's
 * @op_key: the receiver's key that this operation has used
 * @cookie: a key and an offset for the receiver to use, as programs see them; or 0
 */
struct rds_ib_extensions {
	bool follows_op;
	u32 op_key;
	u64 cookie;
};

/**
 * struct rds_ib_hello - the first record on a QP
 * @incarnation: stays the same for as long as the sender's sequence numbers continue
 * @peer_incarnation: the receiver's, as the sender last knew it; or 0
 * @received: the last message of that incarnation that has arrived
 * @syncs: the sender must sync its regions. It needs a query before each READ and atomic,
 *	and a notice after each WRITE and atomic.
 */
struct rds_ib_hello {
	u64 incarnation;
	u64 peer_incarnation;
	u64 received;
	bool syncs;
};

/* A query asks whether the receiver's device would allow an operation on these bytes. */
struct rds_ib_query {
	u32 key;
	u32 len;
	u64 addr;
};

enum rds_ib_verdict {
	RDS_IB_VERDICT_NONE,
	RDS_IB_VERDICT_ALLOWED,
	RDS_IB_VERDICT_REFUSED,
};

static inline u32 rds_ib_frame_size(u32 chunks)
{
	return RDS_IB_HDR_SIZE + chunks * RDS_IB_CHUNK;
}

/* A payload of @len bytes lies in at most this many pieces of chunks. */
static inline u32 rds_ib_max_parts(u32 len)
{
	return DIV_ROUND_UP(len, RDS_IB_CHUNK) + 1;
}

u8 rds_ib_offer_write(const struct rds_ib_offer *offer, bool ipv6, u8 data[RDS_IB_OFFER_MAX]);
enum rds_ib_reason rds_ib_offer_read_connect(struct rds_ib_offer *offer, bool ipv6,
					     const u8 *data, size_t len);
enum rds_ib_reason rds_ib_offer_read_accept(struct rds_ib_offer *offer, bool ipv6,
					    const u8 *data, size_t len);
enum rds_ib_reason rds_ib_offer_check_addresses(const struct rds_ib_offer *offer, bool ipv6,
						const struct in6_addr *from,
						const struct in6_addr *to);
enum rds_ib_reason rds_ib_offer_check_format(const struct rds_ib_offer *offer, bool rnr_retry);
struct rds_ib_extensions rds_ib_extensions_read(const struct rds_header *hdr);
void rds_ib_extensions_write(const struct rds_ib_extensions *ext, struct rds_header *hdr);
struct rds_header rds_ib_hello_write(const struct rds_ib_hello *hello, u8 version);
struct rds_ib_hello rds_ib_hello_read(const struct rds_header *hdr, u8 version);
struct rds_header rds_ib_probe_write(u64 seq, bool fast);
struct rds_header rds_ib_query_write(const struct rds_ib_query *query);
struct rds_header rds_ib_notice_write(const struct rds_ib_query *written);
struct rds_ib_query rds_ib_query_read(const struct rds_header *hdr);
bool rds_ib_query_is_within(const struct rds_ib_query *query, u32 start, u32 end);
struct rds_header rds_ib_verdict_write(enum rds_ib_verdict verdict);
enum rds_ib_verdict rds_ib_verdict_read(const struct rds_header *hdr);
void rds_ib_wire_seal(struct rds_header *hdr);
enum rds_ib_reason rds_ib_wire_check_frame(u32 len, bool plain_send);
enum rds_ib_reason rds_ib_wire_parse(struct rds_ib_parser *parser, const struct rds_header *hdr,
				     u32 rest, struct rds_ib_record *record);

#endif
