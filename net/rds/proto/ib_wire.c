// SPDX-License-Identifier: GPL-2.0
/*
 * The bytes that two hosts exchange: private data and frames.
 *
 * A frame is one SEND, and holds records: a header, then a piece of a message.
 * Stock's format is the special case of one record and one chunk to a frame.
 * docs/wire-format.md has the rules.
 */
#include <net/ipv6.h>
#include <net/checksum.h>

#include "ib_proto.h"

#define RDS_IB_PROTOCOL_4_0	0x0400
#define RDS_IB_PROTOCOL_4_1	0x0401
#define RDS_IB_MINOR_4_0	BIT(0)
#define RDS_IB_MINOR_4_1	BIT(1)

#define RDS_IB_FAST_MAGIC	0xfa57

/* This follows the two addresses in the private data. */
struct rds_ib_offer_tail {
	__be16 version;
	__be16 minors;
	u8 tos;
	u8 unused[15];
	/* To stock the rest is padding: it sends zeroes and reads nothing here. */
	__be16 magic;
	u8 fast;
	u8 chunks;
};

static_assert(sizeof(struct rds_header) == RDS_IB_HDR_SIZE);
static_assert(2 * sizeof(struct in6_addr) + sizeof(struct rds_ib_offer_tail) == RDS_IB_OFFER_MAX);

static size_t rds_ib_address_size(bool ipv6)
{
	return ipv6 ? sizeof(struct in6_addr) : sizeof(__be32);
}

static const u8 *rds_ib_read_address(struct in6_addr *addr, const u8 *data, size_t size)
{
	ipv6_addr_set_v4mapped(0, addr);
	memcpy(addr->s6_addr + sizeof(*addr) - size, data, size);
	return data + size;
}

static u8 *rds_ib_write_address(u8 *data, const struct in6_addr *addr, size_t size)
{
	memcpy(data, addr->s6_addr + sizeof(*addr) - size, size);
	return data + size;
}

/**
 * rds_ib_offer_write - lay out the private data of a connect or an accept
 * @offer: what to say
 * @ipv6: which of the two layouts to use
 * @data: where to
 *
 * Return: the length.
 */
u8 rds_ib_offer_write(const struct rds_ib_offer *offer, bool ipv6, u8 data[RDS_IB_OFFER_MAX])
{
	struct rds_ib_offer_tail tail = {
		.version = cpu_to_be16(offer->version),
		.minors = cpu_to_be16(RDS_IB_MINOR_4_0 | RDS_IB_MINOR_4_1),
		.tos = offer->tos,
	};
	u8 *pos;

	if (offer->fast) {
		tail.magic = cpu_to_be16(RDS_IB_FAST_MAGIC);
		tail.fast = offer->fast;
		tail.chunks = offer->chunks;
	}
	pos = rds_ib_write_address(data, &offer->from, rds_ib_address_size(ipv6));
	pos = rds_ib_write_address(pos, &offer->to, rds_ib_address_size(ipv6));
	memcpy(pos, &tail, sizeof(tail));
	return pos + sizeof(tail) - data;
}

static enum rds_ib_reason rds_ib_offer_read(struct rds_ib_offer *offer, u16 *minors, bool ipv6,
					    const u8 *data, size_t len)
{
	struct rds_ib_offer_tail tail;

	if (!data || len < 2 * rds_ib_address_size(ipv6) + sizeof(tail))
		return RDS_IB_BAD_PRIVATE_DATA;
	data = rds_ib_read_address(&offer->from, data, rds_ib_address_size(ipv6));
	data = rds_ib_read_address(&offer->to, data, rds_ib_address_size(ipv6));
	memcpy(&tail, data, sizeof(tail));

	*minors = be16_to_cpu(tail.minors);
	offer->version = be16_to_cpu(tail.version);
	offer->tos = tail.tos;
	offer->fast = 0;
	offer->chunks = 1;
	if (tail.magic != cpu_to_be16(RDS_IB_FAST_MAGIC))
		return RDS_IB_OK;
	if (!tail.fast || !tail.chunks)
		return RDS_IB_BAD_PRIVATE_DATA;
	offer->fast = tail.fast;
	offer->chunks = min_t(u8, tail.chunks, RDS_IB_MAX_CHUNKS);
	return RDS_IB_OK;
}

/**
 * rds_ib_offer_read_connect - read a connect's private data and choose the versions
 * @offer: receives the request, with the versions to accept it with
 * @ipv6: which of the two layouts to expect
 * @data: the private data, of any alignment, or NULL
 * @len: its length
 *
 * Return: RDS_IB_OK, or why the request must be refused.
 */
enum rds_ib_reason rds_ib_offer_read_connect(struct rds_ib_offer *offer, bool ipv6,
					     const u8 *data, size_t len)
{
	enum rds_ib_reason reason;
	u16 minors;

	reason = rds_ib_offer_read(offer, &minors, ipv6, data, len);
	if (reason)
		return reason;
	offer->fast = min_t(u8, offer->fast, RDS_IB_FAST_VERSION);
	if (offer->version == RDS_IB_PROTOCOL_3_1)
		return RDS_IB_OK;
	if (offer->version >> 8 != 4 || !(minors & (RDS_IB_MINOR_4_0 | RDS_IB_MINOR_4_1)))
		return RDS_IB_BAD_VERSION;
	offer->version = minors & RDS_IB_MINOR_4_1 ? RDS_IB_PROTOCOL_4_1 : RDS_IB_PROTOCOL_4_0;
	return RDS_IB_OK;
}

/**
 * rds_ib_offer_read_accept - read an accept's private data
 * @offer: receives what the peer chose
 * @ipv6: which of the two layouts to expect
 * @data: the private data, of any alignment, or NULL
 * @len: its length
 *
 * Return: RDS_IB_OK, or why the connection cannot be used.
 */
enum rds_ib_reason rds_ib_offer_read_accept(struct rds_ib_offer *offer, bool ipv6,
					    const u8 *data, size_t len)
{
	enum rds_ib_reason reason;
	u16 minors;

	reason = rds_ib_offer_read(offer, &minors, ipv6, data, len);
	if (reason)
		return reason;
	if (offer->version != RDS_IB_PROTOCOL_3_1 && offer->version != RDS_IB_PROTOCOL_4_0 &&
	    offer->version != RDS_IB_PROTOCOL_4_1)
		return RDS_IB_BAD_VERSION;
	return offer->fast > RDS_IB_FAST_VERSION ? RDS_IB_BAD_VERSION : RDS_IB_OK;
}

/**
 * rds_ib_offer_check_addresses - check a connect's private data against its route
 * @offer: the request
 * @ipv6: it came to the IPv6 listener
 * @from: the address that it came from
 * @to: the address that it came to
 *
 * Return: RDS_IB_OK, or why the request must be refused.
 */
enum rds_ib_reason rds_ib_offer_check_addresses(const struct rds_ib_offer *offer, bool ipv6,
						const struct in6_addr *from,
						const struct in6_addr *to)
{
	if (!ipv6_addr_equal(&offer->from, from) || !ipv6_addr_equal(&offer->to, to) ||
	    ipv6_addr_v4mapped(from) == ipv6 || ipv6_addr_v4mapped(to) == ipv6)
		return RDS_IB_BAD_ADDRESS;
	return RDS_IB_OK;
}

/* Stock's format has no credits, so it needs a fabric that retries when no receive is posted. */
enum rds_ib_reason rds_ib_offer_check_format(const struct rds_ib_offer *offer, bool rnr_retry)
{
	return offer->fast || rnr_retry ? RDS_IB_OK : RDS_IB_BAD_VERSION;
}

/* An extension is a type byte and a body, whose length only the type tells. */
static const u8 extension_body_len[] = {
	[1] = 4,	/* protocol version */
	[RDS_EXTHDR_RDMA] = 4,
	[RDS_EXTHDR_RDMA_DEST] = 8,
	[4] = 8,	/* bytes that the operation moved, which newer stock peers add */
	[5] = 2,	/* number of paths */
	[6] = 4,	/* generation */
	[8] = 1,	/* the source port names the path */
};

static u32 rds_ib_read_be32(const u8 *data)
{
	__be32 value;

	memcpy(&value, data, sizeof(value));
	return be32_to_cpu(value);
}

static u8 *rds_ib_write_be32(u8 *data, u32 value)
{
	__be32 bytes = cpu_to_be32(value);

	memcpy(data, &bytes, sizeof(bytes));
	return data + sizeof(bytes);
}

/**
 * rds_ib_extensions_read - find the keys in a header's list of extensions
 * @hdr: a peer's header
 *
 * The list ends at type 0, at a type of unknown length, and at a body that does
 * not fit.
 *
 * Return: what it says up to there.
 */
struct rds_ib_extensions rds_ib_extensions_read(const struct rds_header *hdr)
{
	const u8 *pos = hdr->h_exthdr, *end = pos + sizeof(hdr->h_exthdr);
	struct rds_ib_extensions ext = {};

	while (pos < end) {
		u8 type = *pos++;
		u8 len = type < ARRAY_SIZE(extension_body_len) ? extension_body_len[type] : 0;

		if (!len || len > end - pos)
			break;
		if (type == RDS_EXTHDR_RDMA) {
			ext.follows_op = true;
			ext.op_key = rds_ib_read_be32(pos);
		} else if (type == RDS_EXTHDR_RDMA_DEST) {
			ext.cookie = (u64)rds_ib_read_be32(pos + 4) << 32 | rds_ib_read_be32(pos);
		}
		pos += len;
	}
	return ext;
}

/**
 * rds_ib_extensions_write - replace a header's list of extensions
 * @ext: what it is to say, for all of which there is room
 * @hdr: the header
 */
void rds_ib_extensions_write(const struct rds_ib_extensions *ext, struct rds_header *hdr)
{
	u8 *pos = memset(hdr->h_exthdr, 0, sizeof(hdr->h_exthdr));

	if (ext->follows_op) {
		*pos++ = RDS_EXTHDR_RDMA;
		pos = rds_ib_write_be32(pos, ext->op_key);
	}
	if (ext->cookie) {
		*pos++ = RDS_EXTHDR_RDMA_DEST;
		pos = rds_ib_write_be32(pos, (u32)ext->cookie);
		rds_ib_write_be32(pos, ext->cookie >> 32);
	}
}

static u64 rds_ib_read_be64(const u8 *data)
{
	return (u64)rds_ib_read_be32(data) << 32 | rds_ib_read_be32(data + 4);
}

static void rds_ib_write_be64(u8 *data, u64 value)
{
	rds_ib_write_be32(rds_ib_write_be32(data, value >> 32), (u32)value);
}

/* These bytes of a hello's padding have the low half of the features, and the most paths. */
#define HELLO_FEATURES	1
#define HELLO_PATHS	2
#define FEATURE_SYNCS	0x01

/* Return the header that is a hello in this @version of the fast format. */
struct rds_header rds_ib_hello_write(const struct rds_ib_hello *hello, u8 version)
{
	struct rds_header hdr = {
		.h_sequence = cpu_to_be64(hello->incarnation),
		.h_flags = RDS_IB_FLAG_HELLO,
	};

	if (version >= RDS_IB_FAST_RESUMES) {
		hdr.h_padding[HELLO_FEATURES] = hello->syncs ? FEATURE_SYNCS : 0;
		hdr.h_padding[HELLO_PATHS] = 1;
		rds_ib_write_be64(hdr.h_exthdr, hello->peer_incarnation);
		rds_ib_write_be64(hdr.h_exthdr + 8, hello->received);
	}
	return hdr;
}

struct rds_ib_hello rds_ib_hello_read(const struct rds_header *hdr, u8 version)
{
	struct rds_ib_hello hello = { .incarnation = be64_to_cpu(hdr->h_sequence) };

	if (version >= RDS_IB_FAST_RESUMES) {
		hello.syncs = hdr->h_padding[HELLO_FEATURES] & FEATURE_SYNCS;
		hello.peer_incarnation = rds_ib_read_be64(hdr->h_exthdr);
		hello.received = rds_ib_read_be64(hdr->h_exthdr + 8);
	}
	return hello;
}

/* Return a header that the peer always answers, and acks as if it were message @seq. */
struct rds_header rds_ib_probe_write(u64 seq, bool fast)
{
	struct rds_header hdr = {
		.h_sequence = cpu_to_be64(seq),
		.h_flags = RDS_FLAG_ACK_REQUIRED,
	};

	/* Stock acks only messages, so it gets an empty duplicate for a port that nobody has. */
	if (!fast) {
		hdr.h_flags |= RDS_FLAG_RETRANSMITTED;
		hdr.h_sport = cpu_to_be16(RDS_FLAG_PROBE_PORT);
		hdr.h_dport = hdr.h_sport;
	}
	return hdr;
}

struct rds_header rds_ib_query_write(const struct rds_ib_query *query)
{
	struct rds_header hdr = { .h_flags = RDS_IB_FLAG_QUERY };

	rds_ib_write_be32(hdr.h_exthdr, query->key);
	rds_ib_write_be32(hdr.h_exthdr + 4, query->len);
	rds_ib_write_be64(hdr.h_exthdr + 8, query->addr);
	return hdr;
}

struct rds_header rds_ib_notice_write(const struct rds_ib_query *written)
{
	struct rds_header hdr = rds_ib_query_write(written);

	hdr.h_flags = RDS_IB_FLAGS_NOTICE;
	return hdr;
}

/* Return the bytes that a query or a notice names. */
struct rds_ib_query rds_ib_query_read(const struct rds_header *hdr)
{
	return (struct rds_ib_query){
		.key = rds_ib_read_be32(hdr->h_exthdr),
		.len = rds_ib_read_be32(hdr->h_exthdr + 4),
		.addr = rds_ib_read_be64(hdr->h_exthdr + 8),
	};
}

/* Tell whether the queried bytes lie between the addresses @start and @end. */
bool rds_ib_query_is_within(const struct rds_ib_query *query, u32 start, u32 end)
{
	return query->addr >= start && query->addr <= end && query->len <= end - query->addr;
}

struct rds_header rds_ib_verdict_write(enum rds_ib_verdict verdict)
{
	return (struct rds_header){
		.h_flags = RDS_IB_FLAG_VERDICT,
		.h_exthdr = { verdict == RDS_IB_VERDICT_ALLOWED },
	};
}

enum rds_ib_verdict rds_ib_verdict_read(const struct rds_header *hdr)
{
	return hdr->h_exthdr[0] ? RDS_IB_VERDICT_ALLOWED : RDS_IB_VERDICT_REFUSED;
}

static __sum16 rds_ib_header_sum(const struct rds_header *hdr)
{
	return ip_fast_csum(hdr, RDS_IB_HDR_SIZE / 4);
}

/**
 * rds_ib_wire_seal - give a finished header its checksum
 * @hdr: the header
 */
void rds_ib_wire_seal(struct rds_header *hdr)
{
	hdr->h_csum = 0;
	hdr->h_csum = rds_ib_header_sum(hdr);
}

static bool rds_ib_header_has_ports(const struct rds_header *hdr)
{
	return hdr->h_sport || hdr->h_dport;
}

static bool rds_ib_is_same_message(const struct rds_header *a, const struct rds_header *b)
{
	return a->h_sequence == b->h_sequence && a->h_len == b->h_len &&
	       a->h_sport == b->h_sport && a->h_dport == b->h_dport;
}

static enum rds_ib_record_kind rds_ib_classify(const struct rds_ib_parser *parser,
					       const struct rds_header *hdr, u32 rest)
{
	if (rds_ib_header_has_ports(hdr))
		return RDS_IB_RECORD_DATA;
	if (!parser->fast)
		return rest ? RDS_IB_RECORD_MAP : RDS_IB_RECORD_CONTROL;
	if (hdr->h_len)
		return RDS_IB_RECORD_MAP;
	if (hdr->h_flags & RDS_IB_FLAG_HELLO)
		return RDS_IB_RECORD_HELLO;
	if (parser->fast < RDS_IB_FAST_RESUMES)
		return RDS_IB_RECORD_CONTROL;
	if ((hdr->h_flags & RDS_IB_FLAGS_NOTICE) == RDS_IB_FLAGS_NOTICE)
		return RDS_IB_RECORD_NOTICE;
	if (hdr->h_flags & RDS_IB_FLAG_QUERY)
		return RDS_IB_RECORD_QUERY;
	return hdr->h_flags & RDS_IB_FLAG_VERDICT ? RDS_IB_RECORD_VERDICT : RDS_IB_RECORD_CONTROL;
}

static enum rds_ib_reason rds_ib_parse_start(struct rds_ib_parser *parser,
					     const struct rds_header *hdr)
{
	u32 len = be32_to_cpu(hdr->h_len);

	if (len > RDS_MAX_MSG_SIZE)
		return RDS_IB_BAD_LENGTH;
	if (!rds_ib_header_has_ports(hdr) &&
	    (len != RDS_CONG_MAP_BYTES || !(hdr->h_flags & RDS_FLAG_CONG_BITMAP)))
		return RDS_IB_BAD_LENGTH;
	parser->parts = 0;
	return RDS_IB_OK;
}

static enum rds_ib_reason rds_ib_parse_piece(struct rds_ib_parser *parser,
					     const struct rds_header *hdr, u32 rest,
					     struct rds_ib_record *record)
{
	enum rds_ib_reason reason;
	u32 missing;

	if (!parser->received) {
		reason = rds_ib_parse_start(parser, hdr);
		if (reason)
			return reason;
	} else if (!rds_ib_is_same_message(&parser->first, hdr)) {
		return RDS_IB_BAD_FRAGMENT;
	}

	missing = be32_to_cpu(hdr->h_len) - parser->received;
	record->offset = parser->received;
	record->len = min(rest, missing);
	record->last = record->len == missing;
	if (!parser->fast && rest > missing)
		return RDS_IB_LONG_FRAME;
	if (record->last && !record->offset)
		return RDS_IB_OK;
	if (!record->offset)
		parser->first = *hdr;
	/* Whole chunks bound the number of pieces, and so a message's memory. */
	if (!record->last && (!rest || rest % RDS_IB_CHUNK))
		return RDS_IB_SHORT_FRAME;
	if (record->len)
		parser->parts += DIV_ROUND_UP(record->at % RDS_IB_CHUNK + record->len,
					      RDS_IB_CHUNK);
	if (parser->parts > rds_ib_max_parts(be32_to_cpu(hdr->h_len)))
		return RDS_IB_BAD_FRAGMENT;
	parser->received = record->last ? 0 : parser->received + record->len;
	return RDS_IB_OK;
}

/**
 * rds_ib_wire_check_frame - check a received frame before its first header is read
 * @len: its length
 * @plain_send: it came by a SEND with no invalidation, which would have killed one of our keys
 *
 * Return: RDS_IB_OK, or why the connection must end.
 */
enum rds_ib_reason rds_ib_wire_check_frame(u32 len, bool plain_send)
{
	if (!plain_send)
		return RDS_IB_BAD_OPCODE;
	return len < RDS_IB_HDR_SIZE ? RDS_IB_SHORT_FRAME : RDS_IB_OK;
}

/**
 * rds_ib_wire_parse - check one record of a frame
 * @parser: the state of this direction of this QP
 * @hdr: the record's header
 * @rest: bytes of the frame behind the header
 * @record: receives what the record holds
 *
 * On success the piece lies within @rest, and what is left behind it is either
 * nothing or enough for the next header.
 *
 * Return: RDS_IB_OK, or why the connection must end; @parser must then not be used again.
 */
enum rds_ib_reason rds_ib_wire_parse(struct rds_ib_parser *parser, const struct rds_header *hdr,
				     u32 rest, struct rds_ib_record *record)
{
	enum rds_ib_reason reason;
	bool hello;

	if (hdr->h_csum && rds_ib_header_sum(hdr))
		return RDS_IB_BAD_CHECKSUM;

	*record = (struct rds_ib_record){
		.kind = rds_ib_classify(parser, hdr, rest),
		.at = parser->at,
	};
	hello = record->kind == RDS_IB_RECORD_HELLO;
	if (parser->fast && parser->has_hello == hello)
		return RDS_IB_BAD_GREETING;
	parser->has_hello = true;

	if (record->kind == RDS_IB_RECORD_MAP || record->kind == RDS_IB_RECORD_DATA) {
		reason = rds_ib_parse_piece(parser, hdr, rest, record);
		if (reason)
			return reason;
	}
	rest -= record->len;
	parser->at = rest ? record->at + record->len + RDS_IB_HDR_SIZE : 0;
	return rest && rest < RDS_IB_HDR_SIZE ? RDS_IB_SHORT_FRAME : RDS_IB_OK;
}
