// SPDX-License-Identifier: GPL-2.0
/*
 * Private data and frames, against docs/wire-format.md. The literal bytes and
 * offsets come from that page, so a change that suits both ends still fails.
 */
#include <kunit/test.h>
#include <linux/prandom.h>
#include <linux/unaligned.h>
#include <net/ipv6.h>

#include "proto/ib_proto.h"

#define SEED		0x52445331
#define HDR		RDS_IB_HDR_SIZE
#define CHUNK		RDS_IB_CHUNK
#define MAP_FLAG	RDS_FLAG_CONG_BITMAP
#define MAP_BYTES	RDS_CONG_MAP_BYTES

/* Private data */

#define V4_ADDR(host)	{ .s6_addr = { [10] = 0xff, 0xff, 192, 0, 2, host } }
#define V6_ADDR(host)	{ .s6_addr = { 0x20, 0x01, 0x0d, 0xb8, [15] = host } }

/* What the CM hands over for an accept, however little was sent */
#define PADDED_LEN	196

static const struct layout_case {
	const char *name;
	bool ipv6;
	struct rds_ib_offer offer;
	u8 len;
	u8 bytes[PADDED_LEN];
} layout_cases[] = {
	{ "IPv4, stock", false, { V4_ADDR(1), V4_ADDR(2), 0x0301, 0, 0, 1 }, 32,
	  { 192, 0, 2, 1, 192, 0, 2, 2, [8] = 3, 1, 0, 3 } },
	{ "IPv4, fast", false, { V4_ADDR(9), V4_ADDR(8), 0x0301, 0xb8, 1, 16 }, 32,
	  { 192, 0, 2, 9, 192, 0, 2, 8, [8] = 3, 1, 0, 3, 0xb8, [28] = 0xfa, 0x57, 1, 16 } },
	{ "IPv6, stock", true, { V6_ADDR(1), V6_ADDR(2), 0x0401, 7, 0, 1 }, 56,
	  { 0x20, 0x01, 0x0d, 0xb8, [15] = 1, 0x20, 0x01, 0x0d, 0xb8, [31] = 2,
	    [32] = 4, 1, 0, 3, 7 } },
	{ "IPv6, fast", true, { V6_ADDR(9), V6_ADDR(8), 0x0301, 255, 1, 4 }, 56,
	  { 0x20, 0x01, 0x0d, 0xb8, [15] = 9, 0x20, 0x01, 0x0d, 0xb8, [31] = 8,
	    [32] = 3, 1, 0, 3, 255, [52] = 0xfa, 0x57, 1, 4 } },
};

KUNIT_ARRAY_PARAM_DESC(layout, layout_cases, name);

static void assert_offer(struct kunit *test, const struct rds_ib_offer *got,
			 const struct rds_ib_offer *want)
{
	KUNIT_ASSERT_TRUE(test, ipv6_addr_equal(&got->from, &want->from));
	KUNIT_ASSERT_TRUE(test, ipv6_addr_equal(&got->to, &want->to));
	KUNIT_ASSERT_EQ(test, got->version, want->version);
	KUNIT_ASSERT_EQ(test, got->tos, want->tos);
	KUNIT_ASSERT_EQ(test, got->fast, want->fast);
	KUNIT_ASSERT_EQ(test, got->chunks, want->chunks);
}

/* As a connect and as an accept, @data must say @want, or be malformed if that is NULL. */
static void assert_reads_as(struct kunit *test, bool ipv6, const u8 *data, size_t len,
			    const struct rds_ib_offer *want)
{
	enum rds_ib_reason reason = want ? RDS_IB_OK : RDS_IB_BAD_PRIVATE_DATA;
	struct rds_ib_offer got[2];

	memset(got, 0x5a, sizeof(got));
	KUNIT_ASSERT_EQ(test, rds_ib_offer_read_connect(&got[0], ipv6, data, len), reason);
	KUNIT_ASSERT_EQ(test, rds_ib_offer_read_accept(&got[1], ipv6, data, len), reason);
	for (int i = 0; want && i < ARRAY_SIZE(got); i++)
		assert_offer(test, &got[i], want);
}

static void *alloc_zeroed(struct kunit *test, size_t size)
{
	void *memory = kunit_kzalloc(test, size, GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, memory);
	return memory;
}

/* A copy at an odd address, which ends where KASAN's red zone begins */
static const u8 *awkward_copy(struct kunit *test, const u8 *data, size_t len)
{
	return memcpy(alloc_zeroed(test, len + 1) + 1, data, len);
}

static void offer_is_written_as_documented(struct kunit *test)
{
	const struct layout_case *c = test->param_value;
	u8 data[RDS_IB_OFFER_MAX];

	memset(data, 0x5a, sizeof(data));
	KUNIT_ASSERT_EQ(test, rds_ib_offer_write(&c->offer, c->ipv6, data), c->len);
	KUNIT_EXPECT_MEMEQ(test, data, c->bytes, c->len);
}

static void offer_is_read_as_documented(struct kunit *test)
{
	const struct layout_case *c = test->param_value;

	assert_reads_as(test, c->ipv6, awkward_copy(test, c->bytes, c->len), c->len, &c->offer);
	assert_reads_as(test, c->ipv6, c->bytes, PADDED_LEN, &c->offer);
}

static void short_offer_is_refused(struct kunit *test)
{
	const struct layout_case *c = test->param_value;

	assert_reads_as(test, c->ipv6, NULL, 0, NULL);
	assert_reads_as(test, c->ipv6, NULL, c->len, NULL);
	for (size_t len = 0; len < c->len; len++)
		assert_reads_as(test, c->ipv6, awkward_copy(test, c->bytes, len), len, NULL);
}

#define REFUSED		0

static const struct version_case {
	const char *name;
	u16 version;
	u16 minors;
	u16 in_connect;
	u16 in_accept;
} version_cases[] = {
	{ "3.1",			0x0301, 0x0003, 0x0301, 0x0301 },
	{ "3.1 without a mask",		0x0301, 0x0000, 0x0301, 0x0301 },
	{ "4.1",			0x0401, 0x0003, 0x0401, 0x0401 },
	{ "4.0 that knows 4.1",		0x0400, 0x0003, 0x0401, 0x0400 },
	{ "4.0 alone",			0x0400, 0x0001, 0x0400, 0x0400 },
	{ "4.1 alone",			0x0401, 0x0002, 0x0401, 0x0401 },
	{ "4.1 without a mask",		0x0401, 0x0000, REFUSED, 0x0401 },
	{ "4.2 that knows 4.1",		0x0402, 0x0007, 0x0401, REFUSED },
	{ "4.2 alone",			0x0402, 0x0004, REFUSED, REFUSED },
	{ "3.0",			0x0300, 0x0003, REFUSED, REFUSED },
	{ "5.0",			0x0500, 0x0003, REFUSED, REFUSED },
	{ "zero",			0x0000, 0x0003, REFUSED, REFUSED },
};

KUNIT_ARRAY_PARAM_DESC(version, version_cases, name);

static void expect_version(struct kunit *test, enum rds_ib_reason reason,
			   const struct rds_ib_offer *offer, u16 want)
{
	KUNIT_EXPECT_EQ(test, reason, want == REFUSED ? RDS_IB_BAD_VERSION : RDS_IB_OK);
	if (!reason)
		KUNIT_EXPECT_EQ(test, offer->version, want);
}

static void version_is_chosen(struct kunit *test)
{
	const struct version_case *c = test->param_value;
	struct rds_ib_offer offer;
	u8 data[32] = {};

	put_unaligned_be16(c->version, data + 8);
	put_unaligned_be16(c->minors, data + 10);
	expect_version(test, rds_ib_offer_read_connect(&offer, false, data, sizeof(data)),
		       &offer, c->in_connect);
	expect_version(test, rds_ib_offer_read_accept(&offer, false, data, sizeof(data)),
		       &offer, c->in_accept);
}

static const struct format_case {
	const char *name;
	u8 tail[4];
	u8 fast;
	u8 chunks;
	enum rds_ib_reason in_connect;
	enum rds_ib_reason in_accept;
} format_cases[] = {
	{ "no magic",		{ 0, 0, 1, 8 },		0, 1 },
	{ "swapped magic",	{ 0x57, 0xfa, 1, 8 },	0, 1 },
	{ "one chunk",		{ 0xfa, 0x57, 1, 1 },	1, 1 },
	{ "more chunks than we send", { 0xfa, 0x57, 1, 255 }, 1, RDS_IB_MAX_CHUNKS },
	{ "newer format",	{ 0xfa, 0x57, RDS_IB_FAST_VERSION + 1, 8 }, RDS_IB_FAST_VERSION, 8,
	  RDS_IB_OK, RDS_IB_BAD_VERSION },
	{ "format zero",	{ 0xfa, 0x57, 0, 8 },	0, 0,
	  RDS_IB_BAD_PRIVATE_DATA, RDS_IB_BAD_PRIVATE_DATA },
	{ "no chunks",		{ 0xfa, 0x57, 1, 0 },	0, 0,
	  RDS_IB_BAD_PRIVATE_DATA, RDS_IB_BAD_PRIVATE_DATA },
};

KUNIT_ARRAY_PARAM_DESC(format, format_cases, name);

static void format_is_chosen(struct kunit *test)
{
	const struct format_case *c = test->param_value;
	u8 data[32] = { [8] = 3, 1 };
	struct rds_ib_offer offer;

	/* Other implementations use the bytes that we send as zero. */
	memset(data + 13, 0xff, 15);
	memcpy(data + 28, c->tail, sizeof(c->tail));
	KUNIT_EXPECT_EQ(test, rds_ib_offer_read_accept(&offer, false, data, sizeof(data)),
			c->in_accept);
	KUNIT_ASSERT_EQ(test, rds_ib_offer_read_connect(&offer, false, data, sizeof(data)),
			c->in_connect);
	if (c->in_connect)
		return;
	KUNIT_EXPECT_EQ(test, offer.fast, c->fast);
	KUNIT_EXPECT_EQ(test, offer.chunks, c->chunks);
}

static u32 below(struct rnd_state *rnd, u32 limit)
{
	return prandom_u32_state(rnd) % limit;
}

static void random_address(struct rnd_state *rnd, bool ipv6, struct in6_addr *addr)
{
	prandom_bytes_state(rnd, addr, sizeof(*addr));
	if (!ipv6)
		ipv6_addr_set_v4mapped(addr->s6_addr32[3], addr);
}

static void random_offers_survive(struct kunit *test)
{
	u8 data[RDS_IB_OFFER_MAX];
	struct rds_ib_offer offer;
	struct rnd_state rnd;

	prandom_seed_state(&rnd, SEED);
	for (int i = 0; i < 2000; i++) {
		bool ipv6 = below(&rnd, 2);

		random_address(&rnd, ipv6, &offer.from);
		random_address(&rnd, ipv6, &offer.to);
		offer.version = below(&rnd, 2) ? 0x0301 : 0x0401;
		offer.tos = below(&rnd, 256);
		offer.fast = below(&rnd, RDS_IB_FAST_VERSION + 1);
		offer.chunks = offer.fast ? 1 + below(&rnd, RDS_IB_MAX_CHUNKS) : 1;
		assert_reads_as(test, ipv6, data, rds_ib_offer_write(&offer, ipv6, data), &offer);
	}
}

/* Headers */

struct head {
	u64 sequence;
	u32 len;
	u16 sport;
	u16 dport;
	u8 flags;
};

static void build_header(struct rds_header *hdr, const struct head *head)
{
	*hdr = (struct rds_header){
		.h_sequence = cpu_to_be64(head->sequence),
		.h_len = cpu_to_be32(head->len),
		.h_sport = cpu_to_be16(head->sport),
		.h_dport = cpu_to_be16(head->dport),
		.h_flags = head->flags,
	};
	rds_ib_wire_seal(hdr);
}

static enum rds_ib_reason parse_alone(const struct rds_header *hdr)
{
	struct rds_ib_parser parser = {};
	struct rds_ib_record record;

	return rds_ib_wire_parse(&parser, hdr, be32_to_cpu(hdr->h_len), &record);
}

static const struct head sample = { 0x0102030405060708, 0x0123, 0xf001, 0xf002, 0x02 };

static void header_is_sealed_as_documented(struct kunit *test)
{
	static const u8 want[HDR] = {
		1, 2, 3, 4, 5, 6, 7, 8, [16] = 0, 0, 0x01, 0x23, 0xf0, 0x01, 0xf0, 0x02, 0x02,
		[30] = 0x0c, 0xc4,
	};
	struct rds_header hdr;

	build_header(&hdr, &sample);
	KUNIT_EXPECT_MEMEQ(test, &hdr, want, HDR);
	/* The old checksum must not count towards the new one. */
	rds_ib_wire_seal(&hdr);
	KUNIT_EXPECT_MEMEQ(test, &hdr, want, HDR);
}

static void every_flipped_bit_is_noticed(struct kunit *test)
{
	struct rds_header hdr;

	for (int bit = 0; bit < HDR * 8; bit++) {
		build_header(&hdr, &sample);
		((u8 *)&hdr)[bit / 8] ^= BIT(bit % 8);
		KUNIT_EXPECT_EQ_MSG(test, parse_alone(&hdr), RDS_IB_BAD_CHECKSUM, "bit %d", bit);
	}
}

static void zero_checksum_is_not_checked(struct kunit *test)
{
	struct rds_header hdr;

	build_header(&hdr, &sample);
	hdr.h_csum = 0;
	KUNIT_EXPECT_EQ(test, parse_alone(&hdr), RDS_IB_OK);
}

/* Records */

/* A header, the bytes of its frame behind it, and what the parser must make of them */
struct step {
	struct head head;
	u32 rest;
	bool used;
	enum rds_ib_reason reason;
	struct rds_ib_record record;
};

#define DATA(len)		{ 7, len, 4000, 4001 }
#define MAP			{ 0, MAP_BYTES, 0, 0, MAP_FLAG }
#define CONTROL			{ 0 }
#define HELLO			{ 0x1234, 0, 0, 0, RDS_IB_FLAG_HELLO }

#define GIVES(...)		.used = true, .record = { __VA_ARGS__ }
#define IS(kind)		GIVES(RDS_IB_RECORD_##kind, 0, 0, false)
#define PIECE(kind, at, len)	GIVES(RDS_IB_RECORD_##kind, at, len, false)
#define LAST(kind, at, len)	GIVES(RDS_IB_RECORD_##kind, at, len, true)
#define FAILS(why)		.used = true, .reason = RDS_IB_##why

/* The parsers that a case applies to */
enum {
	STOCK = BIT(0),
	FAST = BIT(1),		/* after the greeting */
	UNGREETED = BIT(2),	/* the fast format before it */
	BOTH = STOCK | FAST,
};

static const struct parse_case {
	const char *name;
	unsigned int parsers;
	struct step steps[4];
} parse_cases[] = {
	{ "control", BOTH, { { CONTROL, 0, IS(CONTROL) } } },
	{ "control with a sequence number", BOTH, { { { 9 }, 0, IS(CONTROL) } } },
	{ "empty message", BOTH, { { DATA(0), 0, LAST(DATA, 0, 0) } } },
	{ "one byte", BOTH, { { DATA(1), 1, LAST(DATA, 0, 1) } } },
	{ "one chunk", BOTH, { { DATA(CHUNK), CHUNK, LAST(DATA, 0, CHUNK) } } },
	{ "ping and pong", BOTH, {
		{ { 1, 0, 4000, 0 }, 0, LAST(DATA, 0, 0) },
		{ { 2, 0, 0, 4000 }, 0, LAST(DATA, 0, 0) } } },
	{ "three pieces, then another message", BOTH, {
		{ DATA(2 * CHUNK + 1), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ DATA(2 * CHUNK + 1), CHUNK, PIECE(DATA, CHUNK, CHUNK) },
		{ DATA(2 * CHUNK + 1), 1, LAST(DATA, 2 * CHUNK, 1) },
		{ DATA(5), 5, LAST(DATA, 0, 5) } } },
	{ "control between pieces", BOTH, {
		{ DATA(CHUNK + 1), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ CONTROL, 0, IS(CONTROL) },
		{ DATA(CHUNK + 1), 1, LAST(DATA, CHUNK, 1) } } },
	{ "flags change between pieces", BOTH, {
		{ DATA(CHUNK + 1), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ { 7, CHUNK + 1, 4000, 4001, RDS_IB_FLAG_PAUSE }, 1, LAST(DATA, CHUNK, 1) } } },
	{ "largest message", BOTH, { { DATA(RDS_MAX_MSG_SIZE), CHUNK, PIECE(DATA, 0, CHUNK) } } },
	{ "map in two pieces", BOTH, {
		{ MAP, CHUNK, PIECE(MAP, 0, CHUNK) },
		{ MAP, CHUNK, LAST(MAP, CHUNK, CHUNK) } } },
	{ "map flag on a message", BOTH, { { { 7, 1, 1, 2, MAP_FLAG }, 1, LAST(DATA, 0, 1) } } },

	{ "stock has no hello", STOCK, { { HELLO, 0, IS(CONTROL) } } },
	{ "stock's ack is any bare header without ports", STOCK, { { MAP, 0, IS(CONTROL) } } },

	{ "query", FAST, { { { 0, 0, 0, 0, RDS_IB_FLAG_QUERY }, 0, IS(QUERY) } } },
	{ "verdict", FAST, { { { 0, 0, 0, 0, RDS_IB_FLAG_VERDICT }, 0, IS(VERDICT) } } },
	{ "notice", FAST, { { { 0, 0, 0, 0, RDS_IB_FLAGS_NOTICE }, 0, IS(NOTICE) } } },
	{ "hello", UNGREETED, { { HELLO, 0, IS(HELLO) } } },
	{ "hello shares its frame", UNGREETED, {
		{ HELLO, HDR + 1, IS(HELLO) },
		{ DATA(1), 1, LAST(DATA, 0, 1) } } },
	{ "map in one piece", FAST, { { MAP, MAP_BYTES, LAST(MAP, 0, MAP_BYTES) } } },
	{ "piece of several chunks", FAST, {
		{ DATA(17 * CHUNK), 16 * CHUNK, PIECE(DATA, 0, 16 * CHUNK) },
		{ DATA(17 * CHUNK), CHUNK, LAST(DATA, 16 * CHUNK, CHUNK) } } },
	{ "packed frame", FAST, {
		{ DATA(3), 3 + 3 * HDR + CHUNK, LAST(DATA, 0, 3) },
		{ CONTROL, 2 * HDR + CHUNK, IS(CONTROL) },
		{ DATA(0), HDR + CHUNK, LAST(DATA, 0, 0) },
		{ DATA(CHUNK + 1), CHUNK, PIECE(DATA, 0, CHUNK) } } },
	{ "last piece shares its frame", FAST, {
		{ DATA(CHUNK + 1), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ DATA(CHUNK + 1), 1 + HDR, LAST(DATA, CHUNK, 1) },
		{ CONTROL, 0, IS(CONTROL) } } },

	{ "message over the limit", BOTH, {
		{ DATA(RDS_MAX_MSG_SIZE + 1), CHUNK, FAILS(BAD_LENGTH) } } },
	{ "length with the top bit", BOTH, { { DATA(U32_MAX), CHUNK, FAILS(BAD_LENGTH) } } },
	{ "short map", BOTH, { { { 0, CHUNK, 0, 0, MAP_FLAG }, CHUNK, FAILS(BAD_LENGTH) } } },
	{ "long map", BOTH, {
		{ { 0, MAP_BYTES + 1, 0, 0, MAP_FLAG }, CHUNK, FAILS(BAD_LENGTH) } } },
	{ "map without its flag", BOTH, { { { 0, MAP_BYTES }, CHUNK, FAILS(BAD_LENGTH) } } },
	{ "bytes behind stock's ack", STOCK, { { CONTROL, HDR, FAILS(BAD_LENGTH) } } },

	{ "piece without bytes", BOTH, { { DATA(1), 0, FAILS(SHORT_FRAME) } } },
	{ "one byte is missing", BOTH, { { DATA(100), 99, FAILS(SHORT_FRAME) } } },
	{ "piece under a chunk", BOTH, { { DATA(2 * CHUNK), CHUNK - 1, FAILS(SHORT_FRAME) } } },
	{ "piece over a chunk", FAST, { { DATA(2 * CHUNK), CHUNK + 1, FAILS(SHORT_FRAME) } } },
	{ "later piece without bytes", BOTH, {
		{ DATA(CHUNK + 1), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ DATA(CHUNK + 1), 0, FAILS(SHORT_FRAME) } } },
	{ "map without bytes", FAST, { { MAP, 0, FAILS(SHORT_FRAME) } } },
	{ "stub behind a message", FAST, { { DATA(1), HDR, FAILS(SHORT_FRAME) } } },
	{ "stub behind a control", FAST, { { CONTROL, 1, FAILS(SHORT_FRAME) } } },
	{ "stub behind the hello", UNGREETED, { { HELLO, HDR - 1, FAILS(SHORT_FRAME) } } },

	{ "one byte too many", STOCK, { { DATA(1), 2, FAILS(LONG_FRAME) } } },
	{ "stock does not pack", STOCK, { { DATA(1), 1 + HDR, FAILS(LONG_FRAME) } } },

	{ "data before the hello", UNGREETED, { { DATA(1), 1, FAILS(BAD_GREETING) } } },
	{ "map before the hello", UNGREETED, { { MAP, CHUNK, FAILS(BAD_GREETING) } } },
	{ "control before the hello", UNGREETED, { { CONTROL, 0, FAILS(BAD_GREETING) } } },
	{ "hello with a port", UNGREETED, {
		{ { 1, 0, 1, 0, RDS_IB_FLAG_HELLO }, 0, FAILS(BAD_GREETING) } } },
	{ "hello with a length", UNGREETED, {
		{ { 1, 1, 0, 0, RDS_IB_FLAG_HELLO }, 1, FAILS(BAD_GREETING) } } },
	{ "second hello", FAST, { { HELLO, 0, FAILS(BAD_GREETING) } } },

	{ "sequence number changes", BOTH, {
		{ DATA(2 * CHUNK), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ { 8, 2 * CHUNK, 4000, 4001 }, CHUNK, FAILS(BAD_FRAGMENT) } } },
	{ "length changes", BOTH, {
		{ DATA(2 * CHUNK), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ DATA(1), CHUNK, FAILS(BAD_FRAGMENT) } } },
	{ "source port changes", BOTH, {
		{ DATA(2 * CHUNK), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ { 7, 2 * CHUNK, 4002, 4001 }, CHUNK, FAILS(BAD_FRAGMENT) } } },
	{ "destination port changes", BOTH, {
		{ DATA(2 * CHUNK), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ { 7, 2 * CHUNK, 4000, 4002 }, CHUNK, FAILS(BAD_FRAGMENT) } } },
	{ "pieces start in the middle of chunks", FAST, {
		{ CONTROL, HDR + CHUNK, IS(CONTROL) },
		{ DATA(2 * CHUNK), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ CONTROL, HDR + CHUNK, IS(CONTROL) },
		{ DATA(2 * CHUNK), CHUNK, FAILS(BAD_FRAGMENT) } } },
	{ "map inside a message", BOTH, {
		{ DATA(MAP_BYTES), CHUNK, PIECE(DATA, 0, CHUNK) },
		{ MAP, CHUNK, FAILS(BAD_FRAGMENT) } } },
	{ "message inside a map", BOTH, {
		{ MAP, CHUNK, PIECE(MAP, 0, CHUNK) },
		{ DATA(MAP_BYTES), CHUNK, FAILS(BAD_FRAGMENT) } } },
};

KUNIT_ARRAY_PARAM_DESC(parse, parse_cases, name);

static void assert_step(struct kunit *test, struct rds_ib_parser *parser, const struct step *step)
{
	struct rds_ib_record record;
	struct rds_header hdr;

	build_header(&hdr, &step->head);
	memset(&record, 1, sizeof(record));
	KUNIT_ASSERT_EQ_MSG(test, rds_ib_wire_parse(parser, &hdr, step->rest, &record),
			    step->reason, "fast %d, length %u, rest %u",
			    parser->fast, step->head.len, step->rest);
	if (step->reason)
		return;
	KUNIT_ASSERT_EQ(test, record.kind, step->record.kind);
	KUNIT_ASSERT_EQ(test, record.offset, step->record.offset);
	KUNIT_ASSERT_EQ(test, record.len, step->record.len);
	KUNIT_ASSERT_EQ(test, record.last, step->record.last);
}

static void start_parser(struct kunit *test, struct rds_ib_parser *parser, unsigned int which)
{
	static const struct step greeting = { HELLO, 0, IS(HELLO) };

	/* Version 1 is greeted as later ones are. */
	*parser = (struct rds_ib_parser){
		.fast = which == FAST ? RDS_IB_FAST_VERSION : which != STOCK,
	};
	if (which == FAST)
		assert_step(test, parser, &greeting);
}

static void records_are_judged(struct kunit *test)
{
	const struct parse_case *c = test->param_value;
	struct rds_ib_parser parser;

	for (unsigned int which = STOCK; which <= UNGREETED; which <<= 1) {
		if (!(c->parsers & which))
			continue;
		start_parser(test, &parser, which);
		for (int i = 0; i < ARRAY_SIZE(c->steps) && c->steps[i].used; i++)
			assert_step(test, &parser, &c->steps[i]);
	}
}

/* A model sender */

#define MAX_RECORDS	16

static const struct stream_case {
	const char *name;
	unsigned int parser;
	u32 chunks;
	u32 records;
} stream_cases[] = {
	{ "stock", STOCK, 1, 1 },
	{ "fast, one chunk", FAST, 1, MAX_RECORDS },
	{ "fast, three chunks", FAST, 3, MAX_RECORDS },
	{ "fast, largest frames", FAST, RDS_IB_MAX_CHUNKS, MAX_RECORDS },
};

KUNIT_ARRAY_PARAM_DESC(stream, stream_cases, name);

struct sender {
	struct rnd_state rnd;
	u64 sequence;
	/* The message or map that is going out */
	struct head head;
	enum rds_ib_record_kind kind;
	u32 sent;
	/* The frame that is being filled */
	struct step records[MAX_RECORDS];
	u32 count;
	u32 len;
};

/* Mostly small, often next to a chunk's edge, sometimes next to the limit */
static u32 random_length(struct rnd_state *rnd)
{
	u32 dice = below(rnd, 256);

	if (!dice)
		return RDS_MAX_MSG_SIZE - below(rnd, 2);
	if (dice < 32)
		return below(rnd, 20 * CHUNK);
	if (dice < 96)
		return (1 + below(rnd, 4)) * CHUNK - 1 + below(rnd, 3);
	return below(rnd, 200);
}

static void next_message(struct sender *s)
{
	s->sent = 0;
	if (below(&s->rnd, 16)) {
		s->kind = RDS_IB_RECORD_DATA;
		s->head = (struct head)DATA(random_length(&s->rnd));
		s->head.sequence = ++s->sequence;
	} else {
		s->kind = RDS_IB_RECORD_MAP;
		s->head = (struct head)MAP;
	}
}

static void append(struct sender *s, const struct step *step)
{
	s->records[s->count++] = *step;
	s->len += HDR + step->record.len;
}

/* Add a piece of at most @room bytes, and return whether the frame may go on. */
static bool append_piece(struct sender *s, u32 room)
{
	u32 missing = s->head.len - s->sent;
	bool last = missing <= room;
	u32 len = last ? missing : round_down(room, CHUNK);

	/* Each later piece starts a frame. */
	if ((!last && !len) || (s->sent && s->count))
		return false;
	append(s, &(struct step){ .head = s->head, .record = { s->kind, s->sent, len, last } });
	s->sent += len;
	if (last)
		next_message(s);
	return last;
}

static void fill_frame(struct sender *s, const struct stream_case *c)
{
	static const struct step control = { CONTROL, 0, IS(CONTROL) };
	u32 records = 1 + below(&s->rnd, c->records);
	u32 size = rds_ib_frame_size(c->chunks);

	s->count = 0;
	s->len = 0;
	while (s->count < records && s->len + HDR <= size) {
		if (!below(&s->rnd, 8))
			append(s, &control);
		else if (!append_piece(s, size - s->len - HDR))
			break;
	}
}

static void random_streams_survive(struct kunit *test)
{
	struct sender *s = alloc_zeroed(test, sizeof(*s));
	const struct stream_case *c = test->param_value;
	struct rds_ib_parser parser;

	prandom_seed_state(&s->rnd, SEED);
	start_parser(test, &parser, c->parser);
	next_message(s);
	while (s->sequence < 2000) {
		fill_frame(s, c);
		for (struct step *step = s->records; step < s->records + s->count; step++) {
			step->rest = s->len - HDR;
			assert_step(test, &parser, step);
			s->len = step->rest - step->record.len;
		}
	}
}

/* Extensions */

#define OP_KEY		2, 0x11, 0x22, 0x33, 0x44
#define COOKIE		3, 0xa1, 0xa2, 0xa3, 0xa4, 0, 0, 0x0f, 0xff
#define BYTE_COUNT	4, 0, 2, 3, 2, 1, 0, 0, 0
#define SAYS_OP		.follows_op = true, .op_key = 0x11223344
#define SAYS_COOKIE	.cookie = 0x00000fffa1a2a3a4

static const struct extension_case {
	const char *name;
	u8 received[16];
	struct rds_ib_extensions says;
	u8 written[16];
} extension_cases[] = {
	{ "none", {}, {}, {} },
	{ "an operation", { OP_KEY }, { SAYS_OP }, { OP_KEY } },
	{ "an operation with key 0", { 2 }, { .follows_op = true }, { 2 } },
	{ "a cookie", { COOKIE }, { SAYS_COOKIE }, { COOKIE } },
	{ "both", { COOKIE, OP_KEY }, { SAYS_OP, SAYS_COOKIE }, { OP_KEY, COOKIE } },
	{ "a byte count behind", { OP_KEY, BYTE_COUNT }, { SAYS_OP }, { OP_KEY } },
	{ "a byte count in front", { BYTE_COUNT, OP_KEY }, { SAYS_OP }, { OP_KEY } },
	{ "a version in front", { 1, 2, 2, 2, 2, COOKIE }, { SAYS_COOKIE }, { COOKIE } },
	{ "multipath up to the last byte", { 5, 3, 3, 6, 3, 3, 3, 3, 5, 3, 3, OP_KEY },
	  { SAYS_OP }, { OP_KEY } },
	{ "a path index in front", { 8, 3, OP_KEY }, { SAYS_OP }, { OP_KEY } },
	{ "type 0 ends the list", { 0, OP_KEY }, {}, {} },
	{ "a type in a gap ends it", { OP_KEY, 7, COOKIE }, { SAYS_OP }, { OP_KEY } },
	{ "a high type ends it", { 255, OP_KEY }, {}, {} },
	{ "a body one byte too long", { OP_KEY, 5, 0, 0, 3, 1, 1, 1, 1, 1, 1, 1 }, { SAYS_OP },
	  { OP_KEY } },
};

KUNIT_ARRAY_PARAM_DESC(extension, extension_cases, name);

static void extensions_are_read_and_written(struct kunit *test)
{
	const struct extension_case *c = test->param_value;
	struct rds_ib_extensions ext;
	struct rds_header hdr = {};

	memcpy(hdr.h_exthdr, c->received, sizeof(hdr.h_exthdr));
	ext = rds_ib_extensions_read(&hdr);
	KUNIT_EXPECT_EQ(test, ext.follows_op, c->says.follows_op);
	KUNIT_EXPECT_EQ(test, ext.op_key, c->says.op_key);
	KUNIT_EXPECT_EQ(test, ext.cookie, c->says.cookie);
	rds_ib_extensions_write(&ext, &hdr);
	KUNIT_EXPECT_MEMEQ(test, hdr.h_exthdr, c->written, sizeof(hdr.h_exthdr));
}

static struct kunit_case wire_tests[] = {
	KUNIT_CASE_PARAM(offer_is_written_as_documented, layout_gen_params),
	KUNIT_CASE_PARAM(offer_is_read_as_documented, layout_gen_params),
	KUNIT_CASE_PARAM(short_offer_is_refused, layout_gen_params),
	KUNIT_CASE_PARAM(version_is_chosen, version_gen_params),
	KUNIT_CASE_PARAM(format_is_chosen, format_gen_params),
	KUNIT_CASE(random_offers_survive),
	KUNIT_CASE(header_is_sealed_as_documented),
	KUNIT_CASE(every_flipped_bit_is_noticed),
	KUNIT_CASE(zero_checksum_is_not_checked),
	KUNIT_CASE_PARAM(records_are_judged, parse_gen_params),
	KUNIT_CASE_PARAM(random_streams_survive, stream_gen_params),
	KUNIT_CASE_PARAM(extensions_are_read_and_written, extension_gen_params),
	{}
};

static struct kunit_suite wire_suite = {
	.name = "rds_ib_wire",
	.test_cases = wire_tests,
};

kunit_test_suite(wire_suite);
