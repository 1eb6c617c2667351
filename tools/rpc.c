// SPDX-License-Identifier: GPL-2.0
/*
 * The rpc workload. Replies come in the order of the requests, so the client's
 * only state is a ring of start times.
 */
#include "meter.h"
#include "session.h"
#include "util.h"

static void rpc_prepare(struct channel *ch)
{
	ch->state = alloc_array(ch->session->params.depth, sizeof(__u64));
}

static void send_requests(struct channel *ch)
{
	__u64 depth = ch->session->params.depth;
	__u64 *began = ch->state;

	while (ch->sent - ch->received < depth && channel_may_begin(ch)) {
		began[ch->sent % depth] = meter_begin();
		channel_send_data(ch);
	}
	if (ch->sent == ch->received)
		channel_settle(ch);
}

static void take_reply(struct channel *ch)
{
	const __u64 *began = ch->state;

	if (ch->received > ch->sent)
		fail("data error: socket %u, a reply without a request", ch->index);
	meter_end(began[(ch->received - 1) % ch->session->params.depth]);
	send_requests(ch);
}

const struct role rpc_client = {
	.prepare = rpc_prepare,
	.start = send_requests,
	.data = take_reply,
};

const struct role rpc_server = {
	.data = channel_send_data,
};
