// SPDX-License-Identifier: GPL-2.0
/*
 * A libFuzzer target for the protocol layer's checks on a peer's input. It asserts
 * what the rest of the module relies on when they have said yes.
 *
 * The first byte of an input picks the job and the layout or format. The rest
 * is private data, or a script of records. The parser never reads a piece, so a
 * script holds only lengths, and a short input can stand for megabytes.
 */
#include <net/checksum.h>

#include "ib_proto.h"

/* The first byte of an input */
#define JOB_FRAMES	BIT(0)
#define JOB_VARIANT	BIT(1)	/* IPv6, or the fast format */
#define JOB_MAGIC	BIT(2)	/* put the magic value into the private data */
#define JOB_FLOW	BIT(3)	/* a script of grants, acks, pauses and verdicts */

/* The first byte of a record in a script. The header is the last piece's, unless: */
#define OP_SOURCE	0x03
#define OP_RAW		1	/* all of it follows, checksum included */
#define OP_FIELDS	2	/* its main fields follow */
#define OP_BARE		3	/* only its flags follow */
#define OP_REPEAT	BIT(2)	/* a count follows */

struct input {
	const u8 *data;
	size_t len;
};

/* What a receiver has been told so far, kept apart from the parser's own state */
struct receiver {
	struct rds_ib_parser parser;
	bool fast;
	u32 records;
	u32 frame_left;
	struct rds_header first;
	u32 received;
	u32 pieces;
	u32 parts;
	u32 at;
	struct rds_ib_first_msgs firsts;
};

/* Past its end, an input reads as zeroes. */
static u8 take_byte(struct input *in)
{
	if (!in->len)
		return 0;
	in->len--;
	return *in->data++;
}

/* Often a whole number of chunks, or close to one */
static u32 take_length(struct input *in)
{
	u8 shape = take_byte(in);
	u32 chunks = take_byte(in) + (shape & 1);

	if (shape & 2)
		return chunks * RDS_IB_CHUNK;
	return chunks * RDS_IB_CHUNK + take_byte(in) + (shape >> 4 << 8);
}

static size_t offer_len(bool ipv6)
{
	return ipv6 ? 56 : 32;
}

static bool same_offer(const struct rds_ib_offer *a, const struct rds_ib_offer *b)
{
	return IN6_ARE_ADDR_EQUAL(&a->from, &b->from) && IN6_ARE_ADDR_EQUAL(&a->to, &b->to) &&
	       a->version == b->version && a->tos == b->tos && a->fast == b->fast &&
	       a->chunks == b->chunks;
}

/* An offer that was taken is usable, and comes back unchanged from an accept. */
static void check_offer(const struct rds_ib_offer *offer, bool ipv6, const struct input *in)
{
	u8 data[RDS_IB_OFFER_MAX];
	struct rds_ib_offer again;
	u8 len;

	assert(offer->fast <= RDS_IB_FAST_VERSION);
	assert(offer->chunks >= 1 && offer->chunks <= (offer->fast ? RDS_IB_MAX_CHUNKS : 1));
	assert(ipv6 || (IN6_IS_ADDR_V4MAPPED(&offer->from) && IN6_IS_ADDR_V4MAPPED(&offer->to)));

	if (!rds_ib_offer_check_addresses(offer, ipv6, &offer->from, &offer->to))
		assert(!IN6_IS_ADDR_V4MAPPED(&offer->from) == ipv6);
	assert(!rds_ib_offer_check_format(offer, false) == !!offer->fast);

	len = rds_ib_offer_write(offer, ipv6, data);
	assert(len == offer_len(ipv6) && len <= in->len);
	assert(!memcmp(data, in->data, ipv6 ? 32 : 8));
	assert(rds_ib_offer_read_accept(&again, ipv6, data, len) == RDS_IB_OK);
	assert(same_offer(offer, &again));
}

static void fuzz_private_data(const struct input *in, bool ipv6)
{
	const u8 *data = in->len ? in->data : nullptr;
	struct rds_ib_offer offer;

	if (!rds_ib_offer_read_connect(&offer, ipv6, data, in->len)) {
		assert(offer.version == 0x0301 || offer.version == 0x0400 ||
		       offer.version == 0x0401);
		check_offer(&offer, ipv6, in);
	}
	if (!rds_ib_offer_read_accept(&offer, ipv6, data, in->len))
		check_offer(&offer, ipv6, in);
}

/* libFuzzer is slow to guess a 16-bit value at a fixed place. */
static void fuzz_fast_offer(struct input *in, bool ipv6)
{
	u8 data[RDS_IB_OFFER_MAX];
	size_t len = offer_len(ipv6);

	for (size_t i = 0; i < len; i++)
		data[i] = take_byte(in);
	data[len - 4] = 0xfa;
	data[len - 3] = 0x57;
	fuzz_private_data(&(struct input){ data, len }, ipv6);
}

static bool sum_is_right(const struct rds_header *hdr)
{
	return !ip_fast_csum(hdr, sizeof(*hdr) / 4);
}

static struct rds_header take_header(struct input *in, u8 op, const struct receiver *rx)
{
	struct rds_header hdr = {};

	switch (op & OP_SOURCE) {
	case OP_RAW:
		for (size_t i = 0; i < sizeof(hdr); i++)
			((u8 *)&hdr)[i] = take_byte(in);
		return hdr;
	case OP_FIELDS:
		hdr.h_sequence = take_byte(in);
		hdr.h_len = cpu_to_be32(take_length(in));
		hdr.h_sport = take_byte(in);
		hdr.h_dport = take_byte(in);
		hdr.h_flags = take_byte(in);
		break;
	case OP_BARE:
		hdr.h_flags = take_byte(in);
		break;
	default:
		hdr = rx->first;
	}
	rds_ib_wire_seal(&hdr);
	assert(sum_is_right(&hdr));
	return hdr;
}

static void check_kind(const struct receiver *rx, const struct rds_header *hdr,
		       enum rds_ib_record_kind kind)
{
	assert((kind == RDS_IB_RECORD_DATA) == (hdr->h_sport || hdr->h_dport));
	assert((kind == RDS_IB_RECORD_HELLO) == (rx->fast && !rx->records));
	if (kind == RDS_IB_RECORD_HELLO)
		assert(hdr->h_flags & RDS_IB_FLAG_HELLO);
	if (kind == RDS_IB_RECORD_MAP) {
		assert(be32_to_cpu(hdr->h_len) == RDS_CONG_MAP_BYTES);
		assert(rx->pieces || hdr->h_flags & RDS_FLAG_CONG_BITMAP);
	}
}

static void check_piece(struct receiver *rx, const struct rds_header *hdr, u32 rest,
			const struct rds_ib_record *record)
{
	u32 total = be32_to_cpu(hdr->h_len);

	if (!rx->pieces)
		rx->first = *hdr;
	assert(hdr->h_sequence == rx->first.h_sequence && hdr->h_len == rx->first.h_len);
	assert(hdr->h_sport == rx->first.h_sport && hdr->h_dport == rx->first.h_dport);
	assert(record->offset == rx->received);

	rx->received += record->len;
	rx->pieces++;
	for (u32 at = rx->at; at < rx->at + record->len; at = (at | (RDS_IB_CHUNK - 1)) + 1)
		rx->parts++;
	assert(rx->parts <= rds_ib_max_parts(total));
	assert(total > RDS_IB_COPY_MAX || rx->pieces == 1);
	assert(rx->received <= total && total <= RDS_MAX_MSG_SIZE);
	assert(rx->pieces == 1 || rx->pieces <= (total + RDS_IB_CHUNK - 1) / RDS_IB_CHUNK);
	assert(record->last == (rx->received == total));
	if (record->last) {
		rx->received = 0;
		rx->pieces = 0;
		rx->parts = 0;
	} else {
		assert(record->len == rest && rest && rest % RDS_IB_CHUNK == 0);
	}
}

/* What is passed on to the socket layer says the same, and has nothing but keys. */
static void check_extensions(const struct rds_header *hdr)
{
	struct rds_ib_extensions ext = rds_ib_extensions_read(hdr), again;
	struct rds_header clean = *hdr;
	size_t len = (ext.follows_op ? 5 : 0) + (ext.cookie ? 9 : 0);

	rds_ib_extensions_write(&ext, &clean);
	again = rds_ib_extensions_read(&clean);
	assert(again.follows_op == ext.follows_op && again.op_key == ext.op_key);
	assert(again.cookie == ext.cookie);
	for (size_t at = len; at < sizeof(clean.h_exthdr); at++)
		assert(!clean.h_exthdr[at]);
}

/* Any bytes are a hello and a query, and are written back as they were. */
static void check_bodies(const struct rds_header *hdr)
{
	struct rds_ib_hello hello = rds_ib_hello_read(hdr, RDS_IB_FAST_VERSION);
	struct rds_ib_query query = rds_ib_query_read(hdr);
	struct rds_header again = rds_ib_hello_write(&hello, RDS_IB_FAST_VERSION);

	assert(again.h_sequence == hdr->h_sequence);
	assert(rds_ib_hello_read(&again, RDS_IB_FAST_VERSION).syncs == hello.syncs);
	assert(!memcmp(again.h_exthdr, hdr->h_exthdr, sizeof(hdr->h_exthdr)));
	if (rds_ib_query_is_within(&query, 100, 1 << 20))
		assert(query.addr >= 100 && query.addr <= 1 << 20 &&
		       query.addr + query.len <= 1 << 20);
	again = rds_ib_query_write(&query);
	assert(!memcmp(again.h_exthdr, hdr->h_exthdr, sizeof(hdr->h_exthdr)));
}

/* Parse the next record, which starts a frame with @rest if the last one is used up. */
static bool receive(struct receiver *rx, const struct rds_header *hdr, u32 rest)
{
	struct rds_ib_record record;
	enum rds_ib_reason reason;

	if (rx->frame_left)
		rest = rx->frame_left - RDS_IB_HDR_SIZE;
	reason = rds_ib_wire_parse(&rx->parser, hdr, rest, &record);
	assert((reason == RDS_IB_BAD_CHECKSUM) == (hdr->h_csum && !sum_is_right(hdr)));
	if (reason) {
		assert(reason >= RDS_IB_FIRST_VIOLATION);
		return false;
	}

	assert(record.len <= rest && record.at == rx->at);
	rx->frame_left = rest - record.len;
	assert(!rx->frame_left || (rx->fast && rx->frame_left >= RDS_IB_HDR_SIZE));
	check_kind(rx, hdr, record.kind);
	if (record.kind == RDS_IB_RECORD_DATA || record.kind == RDS_IB_RECORD_MAP)
		check_piece(rx, hdr, rest, &record);
	else
		assert(!record.len && !record.offset && !record.last);
	rx->records++;
	rx->at = rx->frame_left ? rx->at + record.len + RDS_IB_HDR_SIZE : 0;
	/* A message that has come before is never taken for the sign of a restart. */
	if (rds_ib_is_first_msg(hdr)) {
		rds_ib_shows_restart(&rx->firsts, hdr, hdr, sizeof(*hdr), 1);
		assert(!rds_ib_shows_restart(&rx->firsts, hdr, hdr, sizeof(*hdr), 100));
	}
	return true;
}

static void fuzz_frames(struct input *in, bool fast)
{
	struct receiver rx = { .parser.fast = fast ? RDS_IB_FAST_VERSION : 0, .fast = fast };

	/* Enough for the largest message, and few enough to keep the runs quick */
	while (in->len && rx.records < 300) {
		u8 op = take_byte(in);
		struct rds_header hdr = take_header(in, op, &rx);
		u32 rest = take_length(in);
		u32 count = 1 + (op & OP_REPEAT ? take_byte(in) : 0);

		check_extensions(&hdr);
		check_bodies(&hdr);
		while (count--)
			if (!receive(&rx, &hdr, rest))
				return;
	}
}

/* One side's accounts, which the peer's frames change */
struct accounts {
	struct rds_ib_credits credits;
	struct rds_ib_acks acks;
	struct rds_ib_pause pause;
	enum rds_ib_query_state query;
	u32 frames_in_pause;
};

static void send_something(struct accounts *side, u8 what)
{
	if (rds_ib_credits_allow_data(&side->credits)) {
		rds_ib_credits_spend(&side->credits);
		rds_ib_ack_expect(&side->acks, side->acks.sent_seq + what % 8);
	} else {
		rds_ib_credits_widen(&side->credits);
	}
	if (what & BIT(3))
		side->query = RDS_IB_QUERY_SENT;
	if (rds_ib_pause_set(&side->pause, what & BIT(4)))
		side->frames_in_pause = 0;
}

static bool take_frame(struct accounts *side, struct input *in, u32 window)
{
	bool asked = side->query == RDS_IB_QUERY_SENT;
	u64 acked = side->acks.acked_seq;
	u32 len = take_length(in);
	u8 flags = take_byte(in);

	if (rds_ib_wire_check_frame(len, !(flags & BIT(0))) ||
	    !rds_ib_credits_add(&side->credits, take_byte(in)) ||
	    rds_ib_ack_receive(&side->acks, take_byte(in)) ||
	    rds_ib_pause_count_frame(&side->pause, window) ||
	    (flags & BIT(1) && rds_ib_resume_take_verdict(&side->query)))
		return false;
	side->frames_in_pause += side->pause.on;
	assert(len >= RDS_IB_HDR_SIZE && side->frames_in_pause <= window);
	assert(side->credits.peer_window >= RDS_IB_MIN_WINDOW);
	assert(side->credits.have <= RDS_IB_MAX_WINDOW);
	assert(acked <= side->acks.acked_seq && side->acks.acked_seq <= side->acks.sent_seq);
	assert(asked || !(flags & BIT(1)));
	return true;
}

static void fuzz_flow(struct input *in)
{
	struct accounts side = {};

	rds_ib_credits_init(&side.credits, RDS_IB_MIN_WINDOW, false);
	while (in->len && take_frame(&side, in, RDS_IB_MIN_WINDOW))
		send_something(&side, take_byte(in));
}

/* The Makefile gives this the mixed-case name that libFuzzer calls. */
int fuzz_one_input(const u8 *data, size_t len) /* NOLINT(misc-use-internal-linkage) */
{
	struct input in = { data, len };
	u8 job = take_byte(&in);

	if (job & JOB_FLOW)
		fuzz_flow(&in);
	else if (job & JOB_FRAMES)
		fuzz_frames(&in, job & JOB_VARIANT);
	else if (job & JOB_MAGIC)
		fuzz_fast_offer(&in, job & JOB_VARIANT);
	else
		fuzz_private_data(&in, job & JOB_VARIANT);
	return 0;
}
