// SPDX-License-Identifier: GPL-2.0
/*
 * The reader: it takes a frame apart into records, in either format, and delivers messages.
 *
 * It runs in softirq and never sleeps. Where it would have to wait, it notes why and
 * returns, and the event that it waits for makes ib_rx.c call it again. There are three
 * such waits, which enum rds_ib_rx_wait lists.
 */
#include <linux/sched/clock.h>

#include "ib_rx_priv.h"

static void rds_ib_reader_park(struct rds_ib_reader *reader, enum rds_ib_rx_wait wait)
{
	rds_ib_count(rx_parked);
	reader->wait = wait;
}

/* End the wait. After one for memory, @inc is the message that was missing; otherwise NULL. */
void rds_ib_reader_unpark(struct rds_ib_rx *rx, struct rds_ib_inc *inc)
{
	if (inc)
		rx->reader.inc = inc;
	rx->reader.wait = RDS_IB_RX_RUNNING;
}

/* Get ready for the format that has been agreed. Context: Unlocked, before the first receive. */
void rds_ib_reader_open(struct rds_ib_rx *rx)
{
	rx->reader.parser.fast = rx->ep->fast_version;
}

/* Take what only a frame's first header says. Its ack comes before any of its messages. */
static enum rds_ib_reason rds_ib_reader_take_first_header(struct rds_ib_rx *rx)
{
	struct rds_ib_reader *reader = &rx->reader;
	const struct rds_header *hdr = &reader->hdr;
	u64 ack = be64_to_cpu(hdr->h_ack);
	enum rds_ib_reason reason;
	bool parked = false;

	if (rx->ep->fast_version) {
		reader->update.has_flow_control = true;
		reader->update.credits = hdr->h_credit;
		reader->update.peer_pauses = hdr->h_flags & RDS_IB_FLAG_PAUSE;
		reader->asks_wide = hdr->h_flags & RDS_IB_FLAG_WIDE;
		if (hdr->h_credit)
			rds_ib_count(rx_credit_updates);
	}
	if (ack <= reader->peer_ack)
		return RDS_IB_OK;
	reader->peer_ack = ack;
	reason = rds_ib_tx_take_ack(rx->ep->tx, ack, &rx->waiter, &parked);
	if (parked)
		rds_ib_reader_park(reader, RDS_IB_RX_WAIT_COMPLETION);
	return reason;
}

static enum rds_ib_reason rds_ib_reader_parse(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;
	u32 at = reader->parser.at;
	enum rds_ib_reason reason;

	if (at)
		rds_ib_buffer_read(buffer, at - RDS_IB_HDR_SIZE, &reader->hdr, RDS_IB_HDR_SIZE);
	else
		reader->hdr = *buffer->head;
	reason = rds_ib_wire_parse(&reader->parser, &reader->hdr, buffer->body_len - at,
				   &reader->record);
	reader->step = RDS_IB_RX_TAKE;
	return reason || at ? reason : rds_ib_reader_take_first_header(rx);
}

static void rds_ib_reader_take_map_piece(struct rds_ib_rx *rx, const struct rds_ib_buffer *buffer)
{
	const struct rds_ib_record *record = &rx->reader.record;
	struct rds_connection *conn = rx->ep->conn->path->cp_conn;
	u64 cleared = 0;

	/* Between two local addresses the "peer's" map is this host's live one. */
	if (conn->c_loopback)
		return;
	for (u32 done = 0; done < record->len; done += sizeof(u64)) {
		__le64 *word = rds_ib_cong_bytes(conn->c_fcong, record->offset + done);
		__le64 new;

		rds_ib_buffer_read(buffer, record->at + done, &new, sizeof(new));
		if (*word != new) {
			cleared |= le64_to_cpu(*word & ~new);
			*word = new;
		}
	}
	if (cleared || record->last)
		rds_cong_map_updated(conn->c_fcong, cleared);
}

/* This comes before the message is delivered, so that a reply to it carries the ack. */
static void rds_ib_reader_acknowledge(struct rds_ib_rx *rx, const struct rds_header *hdr)
{
	enum rds_ib_ack_state urgency = rds_ib_ack_urgency(hdr, rx->ep->fast_version);
	u64 seq = rds_ib_tx_note_received(rx->ep->tx, be64_to_cpu(hdr->h_sequence));

	if (urgency == RDS_IB_ACK_NONE)
		return;
	this_cpu_inc(rds_stats.s_recv_ack_required);
	if (urgency == RDS_IB_ACK_DELAYED)
		rx->reader.update.ack_delayed = seq;
	else
		rx->reader.update.ack_soon = seq;
}

static void rds_ib_reader_check_restart(struct rds_ib_rx *rx, const struct rds_ib_buffer *buffer)
{
	const struct rds_ib_reader *reader = &rx->reader;
	u32 len = min(reader->record.len, RDS_IB_FIRST_BYTES);
	struct rds_ib_conn *ic = rx->ep->conn;
	u8 bytes[RDS_IB_FIRST_BYTES];

	rds_ib_buffer_read(buffer, reader->record.at, bytes, len);
	if (rds_ib_shows_restart(&ic->firsts, &reader->hdr, bytes, len,
				 rds_ib_path_next_rx_seq(ic->path)))
		rds_ib_path_restart_rx_seq(ic->path);
}

/* Return false if the frame has been parked for memory. */
static bool rds_ib_reader_start_message(struct rds_ib_rx *rx, const struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;

	if (!reader->inc)
		reader->inc = rds_ib_inc_alloc(rx->ep->conn->path, &reader->hdr, reader->arrival,
					       GFP_NOWAIT);
	if (!reader->inc) {
		rds_ib_reader_park(reader, RDS_IB_RX_WAIT_MEMORY);
		mod_delayed_work(rds_ib_wq, &rx->memory_work, 0);
		return false;
	}
	reader->starts_message = true;
	if (!rx->ep->fast_version && rds_ib_is_first_msg(&reader->hdr))
		rds_ib_reader_check_restart(rx, buffer);
	return true;
}

/* The message may say that the peer has used one of our keys, which may then have to die first. */
static void rds_ib_reader_note_key_use(struct rds_ib_rx *rx, struct rds_header *hdr)
{
	const struct rds_ib_key_use use = {
		.local = &rx->ep->conn->local,
		.retained = rx->ep->fast_version ? NULL : &rx->retained,
		.frame = rx->reader.frames,
		.has_notices = rx->ep->fast_version >= RDS_IB_FAST_RESUMES,
		.waiter = &rx->waiter,
	};

	if (!rds_ib_region_note_use(hdr, &use))
		rds_ib_reader_park(&rx->reader, RDS_IB_RX_WAIT_INVALIDATION);
}

static void rds_ib_reader_take_data(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;
	const struct rds_ib_record *record = &reader->record;
	struct rds_ib_inc *inc;

	if (!record->offset && !rds_ib_reader_start_message(rx, buffer))
		return;
	inc = reader->inc;
	/* A payload that is copied is less than a chunk, and so always in one piece. */
	if (rds_ib_inc_is_copied(inc))
		rds_ib_buffer_read(buffer, record->at, inc->parts, record->len);
	else
		rds_ib_buffer_lend(&rx->rq, buffer, record->at, record->len, inc);
	reader->step = record->last ? RDS_IB_RX_DELIVER : RDS_IB_RX_PARSE;
	if (record->last && inc->core.i_hdr.h_exthdr[0])
		rds_ib_reader_note_key_use(rx, &inc->core.i_hdr);
}

static void rds_ib_reader_take_control(struct rds_ib_rx *rx, const struct rds_ib_buffer *buffer)
{
	struct rds_ib_rx_update *update = &rx->reader.update;
	const struct rds_header *hdr = &rx->reader.hdr;
	struct rds_ib_endpoint *ep = rx->ep;
	struct rds_ib_hello hello;
	struct rds_ib_query query;

	switch (rx->reader.record.kind) {
	case RDS_IB_RECORD_MAP:
		rds_ib_reader_take_map_piece(rx, buffer);
		break;
	case RDS_IB_RECORD_HELLO:
		hello = rds_ib_hello_read(hdr, ep->fast_version);
		rds_ib_tx_take_hello(ep->tx, &hello);
		break;
	case RDS_IB_RECORD_QUERY:
		query = rds_ib_query_read(hdr);
		rds_ib_region_sync(ep->dev, &query, DMA_TO_DEVICE);
		update->our_verdict = rds_ib_region_allows(ep->dev, &query) ?
				      RDS_IB_VERDICT_ALLOWED : RDS_IB_VERDICT_REFUSED;
		break;
	case RDS_IB_RECORD_NOTICE:
		query = rds_ib_query_read(hdr);
		rds_ib_region_sync(ep->dev, &query, DMA_FROM_DEVICE);
		break;
	case RDS_IB_RECORD_VERDICT:
		update->verdict = rds_ib_verdict_read(hdr);
		break;
	default:
		if (ep->fast_version && hdr->h_sequence)
			rds_ib_reader_acknowledge(rx, hdr);
		update->probed |= hdr->h_flags & RDS_FLAG_ACK_REQUIRED;
	}
	rx->reader.step = RDS_IB_RX_PARSE;
}

static void rds_ib_reader_deliver(struct rds_ib_rx *rx)
{
	struct rds_ib_reader *reader = &rx->reader;
	struct rds_ib_inc *inc = reader->inc;

	reader->inc = NULL;
	reader->step = RDS_IB_RX_PARSE;
	reader->update.pinged |= !reader->hdr.h_dport;
	rds_ib_reader_acknowledge(rx, &inc->core.i_hdr);
	rds_ib_tx_note_more_coming(rx->ep->tx, reader->parser.at);
	rds_ib_inc_deliver(inc);
}

static void rds_ib_reader_start_frame(struct rds_ib_rx *rx)
{
	struct rds_ib_reader *reader = &rx->reader;

	reader->frames++;
	reader->in_frame = true;
	reader->arrival = local_clock();
	reader->starts_message = false;
	reader->update = (struct rds_ib_rx_update){};
}

/**
 * rds_ib_reader_run - go on with the oldest completed frame, until it ends or is parked
 * @rx: a receiver that is not parked
 * @buffer: that frame's buffer
 *
 * Unless @rx->reader.wait is set on return, the frame is over, and @rx->reader.update
 * holds what the sender has to learn from it.
 *
 * Context: The receive lock is held.
 * Return: RDS_IB_OK, or how the peer broke the protocol.
 */
enum rds_ib_reason rds_ib_reader_run(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;
	enum rds_ib_reason reason = RDS_IB_OK;

	if (!reader->in_frame)
		rds_ib_reader_start_frame(rx);
	do {
		if (reader->step == RDS_IB_RX_PARSE)
			reason = rds_ib_reader_parse(rx, buffer);
		else if (reader->step == RDS_IB_RX_DELIVER)
			rds_ib_reader_deliver(rx);
		else if (reader->record.kind == RDS_IB_RECORD_DATA)
			rds_ib_reader_take_data(rx, buffer);
		else
			rds_ib_reader_take_control(rx, buffer);
		reader->in_frame = reader->step != RDS_IB_RX_PARSE || reader->parser.at;
	} while (!reason && !reader->wait && reader->in_frame);
	rds_ib_tx_note_more_coming(rx->ep->tx, false);
	return reason;
}
