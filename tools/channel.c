// SPDX-License-Identifier: GPL-2.0
/* What one socket of a session sends, and the bookkeeping that roles share. */
#include "channel.h"
#include "meter.h"
#include "pattern.h"
#include "session.h"
#include "util.h"
#include "watchdog.h"

ssize_t channel_try_send(const struct channel *ch, const struct note *note, int flags)
{
	struct note_message message;
	size_t len = note_encode(&message, note, session_send_len(ch->session));

	return rdsock_send(ch->fd, &ch->peer, &message, len, note->cmsg, flags);
}

void channel_send(struct channel *ch, const struct note *note)
{
	while (channel_try_send(ch, note, 0) < 0)
		retry_or_fail(note->cmsg ? "send with RDMA" : "send");
}

void channel_tell(struct channel *ch, enum note_type type, __u64 value)
{
	const struct note note = { .type = type, .value = value };

	channel_send(ch, &note);
}

void channel_send_data(struct channel *ch)
{
	struct session *s = ch->session;
	size_t len = session_send_len(s);

	channel_fill(ch, s->out, len, ch->sent++);
	while (rdsock_send(ch->fd, &ch->peer, s->out, len, nullptr, 0) < 0)
		retry_or_fail("send");
	watchdog_feed();
}

static size_t stride(const struct channel *ch)
{
	return ch->session->params.verify == VERIFY_FULL ? PATTERN_FULL :
							   PATTERN_SAMPLE;
}

void channel_fill(const struct channel *ch, void *data, size_t len, __u64 seq)
{
	pattern_fill(data, len, pattern_key(ch->send_key, seq), stride(ch));
}

void channel_verify(const struct channel *ch, const void *data, size_t len,
		    __u64 seq)
{
	ssize_t bad = pattern_check(data, len, pattern_key(ch->receive_key, seq),
				    stride(ch));

	if (bad >= 0)
		fail("data error: socket %u, operation %llu, offset %zd of %zu",
		     ch->index, seq, bad, len);
}

void channel_expect(const struct channel *ch, __u64 sent)
{
	if (ch->received != sent)
		fail("data error: socket %u received %llu messages of %llu sent",
		     ch->index, ch->received, sent);
}

bool channel_may_begin(const struct channel *ch)
{
	return ch->sent < ch->quota && meter_running();
}

void channel_settle(struct channel *ch)
{
	if (!ch->settled && !ch->session->is_server)
		ch->session->awaited--;
	ch->settled = true;
}

void channel_confirm(struct channel *ch)
{
	if (!ch->finishing || ch->unnotified)
		return;
	ch->finishing = false;
	channel_tell(ch, NOTE_FINISH, ch->received);
}
