// SPDX-License-Identifier: GPL-2.0
/*
 * The sockets of one run, from their opening to the last note. Client and server
 * both use it. The workloads' sends block, which params_fit() makes safe.
 */
#include <sys/epoll.h>
#include <sys/resource.h>

#include "pattern.h"
#include "session.h"
#include "socket.h"
#include "util.h"
#include "watchdog.h"

/* Client, then server. */
static const struct role *const roles[][2] = {
	[WORK_STREAM] = { &stream_role, &stream_role },
	[WORK_RPC] = { &rpc_client, &rpc_server },
	[WORK_WRITE] = { &rdma_client, &rdma_server },
	[WORK_READ] = { &rdma_client, &rdma_server },
	[WORK_QUALIFY] = { &order_client, &order_server },
};

static ssize_t data_len(const struct params *p, bool from_server)
{
	if (workload_is_rdma(p))
		return -1;
	return from_server ? p->reply : p->size;
}

ssize_t session_send_len(const struct session *s)
{
	return data_len(&s->params, s->is_server);
}

ssize_t session_receive_len(const struct session *s)
{
	return data_len(&s->params, !s->is_server);
}

static size_t longest_message(const struct session *s)
{
	ssize_t len = session_receive_len(s);

	return len > (ssize_t)NOTE_MAX ? (size_t)len : NOTE_MAX;
}

/* If this achieves too little, socket() will say so. */
static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

/* --count is shared out among all who begin operations. */
static __u64 quota(const struct session *s, unsigned int index)
{
	const struct params *p = &s->params;
	__u64 senders = p->both_ways ? 2 * p->sockets : p->sockets;
	__u64 rank = index + (s->is_server ? p->sockets : 0);

	if (rank >= senders)
		return 0;
	if (!p->count)
		return ~0ULL;
	return p->count / senders + (rank < p->count % senders);
}

static void open_channel(struct session *s, const union rdsock_addr *local)
{
	const struct params *p = &s->params;
	unsigned int index = s->opened;
	struct channel *ch = &s->channels[index];
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = ch };

	*ch = (struct channel) {
		.session = s,
		.index = index,
		.fd = open_socket(p, local, index),
		.send_key = pattern_flow(p->seed, 2 * index + s->is_server),
		.receive_key = pattern_flow(p->seed, 2 * index + !s->is_server),
		.quota = quota(s, index),
	};
	s->opened++;
	if (p->sockets > 1 && epoll_ctl(s->epoll_fd, EPOLL_CTL_ADD, ch->fd, &event))
		fail("epoll_ctl: %m");
}

__u64 session_open(struct session *s, const union rdsock_addr *locals,
		   unsigned int nr_locals)
{
	const struct params *p = &s->params;
	int capacity;

	s->role = roles[p->workload][s->is_server];
	s->channels = alloc_array(p->sockets, sizeof(*s->channels));
	s->in_size = longest_message(s);
	s->in = alloc_pages(s->in_size);
	if (session_send_len(s) >= 0)
		s->out = alloc_pages(session_send_len(s));
	if (p->sockets > 1) {
		raise_file_limit();
		s->epoll_fd = epoll_create1(0);
		if (s->epoll_fd < 0)
			fail("epoll_create1: %m");
	}
	while (s->opened < p->sockets)
		open_channel(s, &locals[s->opened / p->lanes % nr_locals]);

	capacity = rdsock_capacity(s->channels[0].fd);
	if (capacity < 0)
		fail("reading the socket buffer size: %m");
	return capacity;
}

void session_prepare(struct session *s, __u64 capacity)
{
	s->capacity = capacity;
	params_fit(&s->params, capacity);
	for (unsigned int i = 0; s->role->prepare && i < s->opened; i++)
		s->role->prepare(&s->channels[i]);
}

static bool nap_until(__u64 deadline)
{
	nap();
	return clock_ns() < deadline;
}

/*
 * Closing a socket discards what it has not yet delivered. A ping travels behind
 * the note, so its pong proves that the note has arrived.
 */
void session_farewell(struct session *s, const struct note *note, __u64 ms)
{
	__u64 deadline = clock_ns() + ms * NS_PER_MS;
	struct channel *ch = s->channels;

	while (channel_try_send(ch, note, MSG_DONTWAIT) < 0)
		if (!nap_until(deadline))
			return;
	while (rdsock_ping(ch->fd, &ch->peer, nullptr, MSG_DONTWAIT) < 0)
		if (!nap_until(deadline))
			return;
	/* The watchdog's tick ends each wait. */
	while (rdsock_take_pong(ch->fd) != 1 && clock_ns() < deadline)
		;
}
