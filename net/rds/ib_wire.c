// SPDX-License-Identifier: GPL-2.0
/*
 * The bytes that two hosts exchange: private data and frames.
 *
 * A frame is one SEND, and holds records: a header, then a piece of a message.
 * Stock's format is the special case of one record and one chunk to a frame.
 * docs/wire-format.md has the rules.
 *
 * Everything that a peer sends is checked here. The file uses no verbs and no
 * locks, runs in any context, and also builds in user space for the fuzzer.
 */
#include <net/ipv6.h>
#include <net/checksum.h>

#include "ib_wire.h"

#define RDS_IB_PROTOCOL_4_0	0x0400
#define RDS_IB_PROTOCOL_4_1	0x0401
#define RDS_IB_MINOR_4_0	BIT(0)
#define RDS_IB_MINOR_4_1	BIT(1)

#define RDS_IB_FAST_MAGIC	0xfa57

/* What follows the two addresses in the private data */
struct rds_ib_terms {
	__be16 version;
	__be16 minors;
	u8 tos;
	u8 unused[15];
	/* Padding to stock, which sends zeroes and reads nothing here */
	__be16 magic;
	u8 fast;
	u8 chunks;
};

static_assert(sizeof(struct rds_header) == RDS_IB_HDR_SIZE);
static_assert(2 * sizeof(struct in6_addr) + sizeof(struct rds_ib_terms) == RDS_IB_OFFER_MAX);

static size_t address_size(bool ipv6)
{
	return ipv6 ? sizeof(struct in6_addr) : sizeof(__be32);
}

static const u8 *read_address(struct in6_addr *addr, const u8 *data, size_t size)
{
	ipv6_addr_set_v4mapped(0, addr);
	memcpy(addr->s6_addr + sizeof(*addr) - size, data, size);
	return data + size;
}

static u8 *write_address(u8 *data, const struct in6_addr *addr, size_t size)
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
	struct rds_ib_terms terms = {
		.version = cpu_to_be16(offer->version),
		.minors = cpu_to_be16(RDS_IB_MINOR_4_0 | RDS_IB_MINOR_4_1),
		.tos = offer->tos,
	};
	u8 *pos;

	if (offer->fast) {
		terms.magic = cpu_to_be16(RDS_IB_FAST_MAGIC);
		terms.fast = offer->fast;
		terms.chunks = offer->chunks;
	}
	pos = write_address(data, &offer->from, address_size(ipv6));
	pos = write_address(pos, &offer->to, address_size(ipv6));
	memcpy(pos, &terms, sizeof(terms));
	return pos + sizeof(terms) - data;
}

static enum rds_ib_reason read_offer(struct rds_ib_offer *offer, u16 *minors, bool ipv6,
				     const u8 *data, size_t len)
{
	struct rds_ib_terms terms;

	if (!data || len < 2 * address_size(ipv6) + sizeof(terms))
		return RDS_IB_BAD_PRIVATE_DATA;
	data = read_address(&offer->from, data, address_size(ipv6));
	data = read_address(&offer->to, data, address_size(ipv6));
	memcpy(&terms, data, sizeof(terms));

	*minors = be16_to_cpu(terms.minors);
	offer->version = be16_to_cpu(terms.version);
	offer->tos = terms.tos;
	offer->fast = 0;
	offer->chunks = 1;
	if (terms.magic != cpu_to_be16(RDS_IB_FAST_MAGIC))
		return RDS_IB_OK;
	if (!terms.fast || !terms.chunks)
		return RDS_IB_BAD_PRIVATE_DATA;
	offer->fast = terms.fast;
	offer->chunks = min_t(u8, terms.chunks, RDS_IB_MAX_CHUNKS);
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

	reason = read_offer(offer, &minors, ipv6, data, len);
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

	reason = read_offer(offer, &minors, ipv6, data, len);
	if (reason)
		return reason;
	if (offer->version != RDS_IB_PROTOCOL_3_1 && offer->version != RDS_IB_PROTOCOL_4_0 &&
	    offer->version != RDS_IB_PROTOCOL_4_1)
		return RDS_IB_BAD_VERSION;
	return offer->fast > RDS_IB_FAST_VERSION ? RDS_IB_BAD_VERSION : RDS_IB_OK;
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

static u32 read_be32(const u8 *data)
{
	__be32 value;

	memcpy(&value, data, sizeof(value));
	return be32_to_cpu(value);
}

static u8 *write_be32(u8 *data, u32 value)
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
			ext.op_key = read_be32(pos);
		} else if (type == RDS_EXTHDR_RDMA_DEST) {
			ext.cookie = (u64)read_be32(pos + 4) << 32 | read_be32(pos);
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
		pos = write_be32(pos, ext->op_key);
	}
	if (ext->cookie) {
		*pos++ = RDS_EXTHDR_RDMA_DEST;
		pos = write_be32(pos, (u32)ext->cookie);
		write_be32(pos, ext->cookie >> 32);
	}
}

static u64 read_be64(const u8 *data)
{
	return (u64)read_be32(data) << 32 | read_be32(data + 4);
}

static u8 *write_be64(u8 *data, u64 value)
{
	return write_be32(write_be32(data, value >> 32), (u32)value);
}

/* In a hello's padding: the most paths that the sender takes. Two bytes of features precede it. */
#define HELLO_PATHS	2

/* The header that is a hello in this @version of the fast format */
struct rds_header rds_ib_hello_write(const struct rds_ib_hello *hello, u8 version)
{
	struct rds_header hdr = {
		.h_sequence = cpu_to_be64(hello->incarnation),
		.h_flags = RDS_IB_FLAG_HELLO,
	};

	if (version >= RDS_IB_FAST_RESUMES) {
		hdr.h_padding[HELLO_PATHS] = 1;
		write_be64(write_be64(hdr.h_exthdr, hello->peer_incarnation), hello->received);
	}
	return hdr;
}

struct rds_ib_hello rds_ib_hello_read(const struct rds_header *hdr, u8 version)
{
	struct rds_ib_hello hello = { .incarnation = be64_to_cpu(hdr->h_sequence) };

	if (version >= RDS_IB_FAST_RESUMES) {
		hello.peer_incarnation = read_be64(hdr->h_exthdr);
		hello.received = read_be64(hdr->h_exthdr + 8);
	}
	return hello;
}

struct rds_header rds_ib_query_write(const struct rds_ib_query *query)
{
	struct rds_header hdr = { .h_flags = RDS_IB_FLAG_QUERY };

	write_be64(write_be32(write_be32(hdr.h_exthdr, query->key), query->len), query->addr);
	return hdr;
}

struct rds_ib_query rds_ib_query_read(const struct rds_header *hdr)
{
	return (struct rds_ib_query){
		.key = read_be32(hdr->h_exthdr),
		.len = read_be32(hdr->h_exthdr + 4),
		.addr = read_be64(hdr->h_exthdr + 8),
	};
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

static __sum16 header_sum(const struct rds_header *hdr)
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
	hdr->h_csum = header_sum(hdr);
}

static bool has_ports(const struct rds_header *hdr)
{
	return hdr->h_sport || hdr->h_dport;
}

static bool same_message(const struct rds_header *a, const struct rds_header *b)
{
	return a->h_sequence == b->h_sequence && a->h_len == b->h_len &&
	       a->h_sport == b->h_sport && a->h_dport == b->h_dport;
}

static enum rds_ib_record_kind classify(const struct rds_ib_parser *parser,
					const struct rds_header *hdr, u32 rest)
{
	if (has_ports(hdr))
		return RDS_IB_RECORD_DATA;
	if (!parser->fast)
		return rest ? RDS_IB_RECORD_MAP : RDS_IB_RECORD_CONTROL;
	if (hdr->h_len)
		return RDS_IB_RECORD_MAP;
	if (hdr->h_flags & RDS_IB_FLAG_HELLO)
		return RDS_IB_RECORD_HELLO;
	if (parser->fast < RDS_IB_FAST_RESUMES)
		return RDS_IB_RECORD_CONTROL;
	if (hdr->h_flags & RDS_IB_FLAG_QUERY)
		return RDS_IB_RECORD_QUERY;
	return hdr->h_flags & RDS_IB_FLAG_VERDICT ? RDS_IB_RECORD_VERDICT : RDS_IB_RECORD_CONTROL;
}

static enum rds_ib_reason start_message(struct rds_ib_parser *parser,
					const struct rds_header *hdr)
{
	u32 len = be32_to_cpu(hdr->h_len);

	if (len > RDS_MAX_MSG_SIZE)
		return RDS_IB_BAD_LENGTH;
	if (!has_ports(hdr) &&
	    (len != RDS_CONG_MAP_BYTES || !(hdr->h_flags & RDS_FLAG_CONG_BITMAP)))
		return RDS_IB_BAD_LENGTH;
	parser->first = *hdr;
	return RDS_IB_OK;
}

static enum rds_ib_reason parse_piece(struct rds_ib_parser *parser, const struct rds_header *hdr,
				      u32 rest, struct rds_ib_record *record)
{
	enum rds_ib_reason reason;
	u32 missing;

	if (!parser->received) {
		reason = start_message(parser, hdr);
		if (reason)
			return reason;
	} else if (!same_message(&parser->first, hdr)) {
		return RDS_IB_BAD_FRAGMENT;
	}

	missing = be32_to_cpu(hdr->h_len) - parser->received;
	record->offset = parser->received;
	record->len = min(rest, missing);
	record->last = record->len == missing;
	/* Whole chunks bound the number of pieces, and so a message's memory. */
	if (!record->last && (!rest || rest % RDS_IB_CHUNK))
		return RDS_IB_SHORT_FRAME;
	if (!parser->fast && rest > missing)
		return RDS_IB_LONG_FRAME;
	parser->received = record->last ? 0 : parser->received + record->len;
	return RDS_IB_OK;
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
 * Return: RDS_IB_OK, or why the connection must end; @parser is then spoilt.
 */
enum rds_ib_reason rds_ib_wire_parse(struct rds_ib_parser *parser, const struct rds_header *hdr,
				     u32 rest, struct rds_ib_record *record)
{
	enum rds_ib_reason reason;
	bool hello;

	if (hdr->h_csum && header_sum(hdr))
		return RDS_IB_BAD_CHECKSUM;

	*record = (struct rds_ib_record){ .kind = classify(parser, hdr, rest) };
	hello = record->kind == RDS_IB_RECORD_HELLO;
	if (parser->fast && parser->greeted == hello)
		return RDS_IB_BAD_GREETING;
	parser->greeted = true;

	if (record->kind == RDS_IB_RECORD_MAP || record->kind == RDS_IB_RECORD_DATA) {
		reason = parse_piece(parser, hdr, rest, record);
		if (reason)
			return reason;
	}
	rest -= record->len;
	return rest && rest < RDS_IB_HDR_SIZE ? RDS_IB_SHORT_FRAME : RDS_IB_OK;
}
