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
	rx->maker.path = rx->ep->conn->path;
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
		reader->update.credits += hdr->h_credit;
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

static noinline void rds_ib_reader_ask_for_ack(struct rds_ib_rx *rx, const struct rds_header *hdr,
					       u64 seq)
{
	this_cpu_inc(rds_stats.s_recv_ack_required);
	if (rds_ib_ack_urgency(hdr, rx->ep->fast_version) == RDS_IB_ACK_DELAYED)
		rx->reader.update.ack_delayed = seq;
	else
		rx->reader.update.ack_soon = seq;
}

/* This comes before the message is delivered, so that a reply to it carries the ack. */
static void rds_ib_reader_acknowledge(struct rds_ib_rx *rx, const struct rds_header *hdr)
{
	u64 seq = max_t(u64, be64_to_cpu(hdr->h_sequence), atomic64_read(&rx->ep->received_seq));

	atomic64_set(&rx->ep->received_seq, seq);
	if (hdr->h_flags & RDS_FLAG_ACK_REQUIRED)
		rds_ib_reader_ask_for_ack(rx, hdr, seq);
}

static noinline void rds_ib_reader_check_restart(struct rds_ib_rx *rx,
						 const struct rds_ib_buffer *buffer)
{
	const struct rds_ib_reader *reader = &rx->reader;
	u32 len = min(reader->record.len, RDS_IB_FIRST_BYTES);
	struct rds_ib_conn *ic = rx->ep->conn;
	u8 bytes[RDS_IB_FIRST_BYTES];

	rds_ib_buffer_gather(buffer, reader->record.at, bytes, len);
	if (rds_ib_shows_restart(&ic->firsts, &reader->hdr, bytes, len,
				 rds_ib_path_next_rx_seq(ic->path)))
		rds_ib_path_set_next_rx_seq(ic->path, 0);
}

/* Return false if the frame has been parked for memory. */
static bool rds_ib_reader_start_message(struct rds_ib_rx *rx, const struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;

	if (!reader->inc)
		reader->inc = rds_ib_inc_make(&rx->maker, &reader->hdr, reader->arrival,
					      rx->rq.backlog - reader->record.at);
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

static void rds_ib_reader_take_data(struct rds_ib_rx *rx, struct rds_ib_buffer *buffer)
{
	struct rds_ib_reader *reader = &rx->reader;
	const struct rds_ib_record *record = &reader->record;
	struct rds_ib_inc *inc;

	if (!record->offset && !rds_ib_reader_start_message(rx, buffer))
		return;
	inc = reader->inc;
	/* A payload that is copied is less than a chunk, and so always in one piece. */
	if (!rds_ib_inc_is_copied(inc))
		rds_ib_buffer_lend(buffer, record->at, record->len, inc);
	else if (rds_ib_inc_len(inc))
		rds_ib_buffer_read(buffer, record->at, inc->parts, rds_ib_inc_len(inc));
	reader->step = record->last ? RDS_IB_RX_DELIVER : RDS_IB_RX_PARSE;
}

static noinline void rds_ib_reader_take_control(struct rds_ib_rx *rx,
						const struct rds_ib_buffer *buffer)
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

	if (!rds_ib_ring_room(&rx->holder.ring)) {
		rds_ib_reader_park(reader, RDS_IB_RX_WAIT_INVALIDATION);
		return;
	}
	reader->inc = NULL;
	reader->step = RDS_IB_RX_PARSE;
	if (!reader->hdr.h_dport)
		reader->update.pinged = true;
	rds_ib_reader_acknowledge(rx, &inc->core.i_hdr);
	WRITE_ONCE(rx->ep->more_coming, reader->parser.at);
	if ((inc->core.i_hdr.h_exthdr[0] || rds_ib_ring_used(&rx->holder.ring)) &&
	    rds_ib_hold_if_need_be(rx, inc))
		return;
	rds_ib_inc_deliver(inc);
}

static void rds_ib_reader_start_frame(struct rds_ib_rx *rx)
{
	struct rds_ib_reader *reader = &rx->reader;

	reader->frames++;
	reader->in_frame = true;
	reader->arrival = local_clock();
	reader->starts_message = false;
}

/**
 * rds_ib_reader_run - go on with the oldest completed frame, until it ends or is parked
 * @rx: a receiver that is not parked
 * @buffer: that frame's buffer
 *
 * Unless @rx->reader.wait is set on return, the frame is over. What the sender has to
 * learn from it is added to @rx->reader.update.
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
		if (reader->step == RDS_IB_RX_PARSE) {
			reason = rds_ib_reader_parse(rx, buffer);
			if (reason || reader->wait)
				break;
		}
		if (reader->record.kind != RDS_IB_RECORD_DATA)
			rds_ib_reader_take_control(rx, buffer);
		else if (reader->step == RDS_IB_RX_TAKE)
			rds_ib_reader_take_data(rx, buffer);
		if (reader->step == RDS_IB_RX_DELIVER)
			rds_ib_reader_deliver(rx);
	} while (!reader->wait && reader->parser.at);
	reader->in_frame = reader->wait;
	WRITE_ONCE(rx->ep->more_coming, false);
	return reason;
}
