// SPDX-License-Identifier: GPL-2.0
/*
 * The stream workload. Both sides run the same code; in a one-way stream the
 * server's quota is zero. A sender ends by stating how many messages it sent,
 * which catches losses and repeats even when they are too short for a pattern.
 */
#include "meter.h"
#include "session.h"
#include "util.h"

struct stream {
	__u64 acked;		/* of the messages sent */
	__u64 reported;		/* of the messages received */
	bool ended;
	bool peer_ended;
};

static void stream_prepare(struct channel *ch)
{
	ch->state = alloc_array(1, sizeof(struct stream));
}

static void pump(struct channel *ch)
{
	struct stream *stream = ch->state;
	__u64 limit = stream->acked + ch->session->params.depth;

	while (ch->sent < limit && channel_may_begin(ch))
		channel_send_data(ch);
	if (!stream->ended && !channel_may_begin(ch)) {
		stream->ended = true;
		channel_tell(ch, NOTE_END, ch->sent);
	}
	if (stream->ended && stream->peer_ended && stream->acked == ch->sent)
		channel_settle(ch);
}

static void stream_start(struct channel *ch)
{
	channel_tell(ch, NOTE_START, 0);
	pump(ch);
}

static void acknowledge(struct channel *ch)
{
	struct stream *stream = ch->state;

	if (ch->received == stream->reported)
		return;
	meter_count(ch->received - stream->reported);
	stream->reported = ch->received;
	/* Only the client's meter ever stops. */
	if (!meter_running() && !stream->peer_ended)
		channel_tell(ch, NOTE_STOP, 0);
	channel_tell(ch, NOTE_ACK, ch->received);
}

static void stream_data(struct channel *ch)
{
	struct stream *stream = ch->state;

	if (stream->peer_ended)
		fail("data error: socket %u, a message after the last", ch->index);
	if (ch->received - stream->reported >= ch->session->params.window)
		acknowledge(ch);
}

static bool stream_note(struct channel *ch, const struct note *note)
{
	struct stream *stream = ch->state;

	switch (note->type) {
	case NOTE_START:
		break;
	case NOTE_STOP:
		ch->quota = ch->sent;
		break;
	case NOTE_ACK:
		if (note->value <= stream->acked || note->value > ch->sent)
			return false;
		meter_count(note->value - stream->acked);
		stream->acked = note->value;
		break;
	case NOTE_END:
		channel_expect(ch, note->value);
		stream->peer_ended = true;
		acknowledge(ch);
		break;
	default:
		return false;
	}
	pump(ch);
	return true;
}

const struct role stream_role = {
	.prepare = stream_prepare,
	.start = stream_start,
	.data = stream_data,
	.note = stream_note,
};
