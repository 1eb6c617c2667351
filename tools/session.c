// SPDX-License-Identifier: GPL-2.0
/*
 * The sockets of one run, and the loop that receives from them and calls the
 * workload's role. Client and server both use it.
 *
 * Sends always block, which params_fit() makes safe. One socket is read with
 * blocking calls too; several are read as epoll reports them.
 */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "pattern.h"
#include "session.h"
#include "util.h"
#include "watchdog.h"

#define EVENTS_PER_WAIT		64
#define MESSAGES_PER_EVENT	256
#define STATUSES_PER_CALL	64

/* Client, then server. */
static const struct role *const roles[][2] = {
	[WORK_STREAM] = { &stream_role, &stream_role },
	[WORK_RPC] = { &rpc_client, &rpc_server },
	[WORK_WRITE] = { &rdma_client, &rdma_server },
	[WORK_READ] = { &rdma_client, &rdma_server },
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

static size_t receive_room(const struct session *s)
{
	ssize_t len = session_receive_len(s);

	return len > (ssize_t)NOTE_MAX ? (size_t)len : NOTE_MAX;
}

int open_socket(const struct params *p, const union rdsock_addr *local,
		unsigned int index)
{
	const struct rdsock_config config = {
		.transport = p->transport == TRANSPORT_TCP ? RDS_TRANS_TCP :
							     RDS_TRANS_IB,
		.tos = p->tos + index % p->lanes,
		.buffer = p->buffer,
	};
	const char *step;
	int fd;

	while ((fd = rdsock_open(local, &config, &step)) < 0) {
		if (errno == ENOPROTOOPT)
			fail("%s: the transport is not loaded or has no such address",
			     step);
		retry_or_fail(step);
	}
	watchdog_feed();
	return fd;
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
	__u64 senders = p->sockets << p->both_ways;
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
	s->in = alloc_pages(receive_room(s));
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
	params_fit(&s->params, capacity);
	for (unsigned int i = 0; s->role->prepare && i < s->opened; i++)
		s->role->prepare(&s->channels[i]);
}

static void deliver(struct channel *ch, ssize_t len, rds_rdma_cookie_t cookie)
{
	struct session *s = ch->session;
	struct note note;

	if (len == session_receive_len(s)) {
		channel_verify(ch, s->in, len, ch->received++);
		s->role->data(ch);
		return;
	}
	if (len > (ssize_t)NOTE_MAX || !note_decode(&note, s->in, len))
		fail("data error: socket %u, stray message of %zd bytes after %llu good ones",
		     ch->index, len, ch->received);
	note.cookie = cookie;
	if (!s->control(ch, &note) && !(s->role->note && s->role->note(ch, &note)))
		fail("protocol error: socket %u, unexpected note %u (slot %u, value %llu)",
		     ch->index, note.type, note.slot, note.value);
}

/* Passes RDMA statuses to the role. Returns false if there were none. */
static bool take_cmsgs(struct channel *ch, struct msghdr *msg,
		       rds_rdma_cookie_t *cookie)
{
	const struct role *role = ch->session->role;
	struct rds_rdma_notify status;
	bool notified = false;

	for (struct cmsghdr *c = CMSG_FIRSTHDR(msg); c; c = CMSG_NXTHDR(msg, c)) {
		if (c->cmsg_level != SOL_RDS)
			continue;
		if (c->cmsg_type == RDS_CMSG_RDMA_DEST)
			memcpy(cookie, CMSG_DATA(c), sizeof(*cookie));
		if (c->cmsg_type == RDS_CMSG_RDMA_STATUS && role->status) {
			memcpy(&status, CMSG_DATA(c), sizeof(status));
			role->status(ch, &status);
			notified = true;
		}
	}
	return notified;
}

/* Receives with control messages, and learns the peer if it is still unknown. */
static ssize_t receive_in_full(struct channel *ch, int flags)
{
	union {
		struct cmsghdr align;
		char space[STATUSES_PER_CALL * CMSG_SPACE(sizeof(struct rds_rdma_notify))];
	} control;
	struct iovec iov = { ch->session->in, receive_room(ch->session) };
	struct msghdr msg = {
		.msg_name = ch->peer.any.sa_family ? NULL : &ch->peer,
		.msg_namelen = sizeof(ch->peer),
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t len = recvmsg(ch->fd, &msg, flags);
	rds_rdma_cookie_t cookie = 0;

	/* A call returns either statuses or a message, never both. */
	if (len >= 0 && !take_cmsgs(ch, &msg, &cookie))
		deliver(ch, len, cookie);
	return len;
}

static ssize_t receive_plain(struct channel *ch, int flags)
{
	ssize_t len = recv(ch->fd, ch->session->in, receive_room(ch->session), flags);

	if (len >= 0)
		deliver(ch, len, 0);
	return len;
}

/* Returns false if nothing came. MSG_TRUNC gives overlong messages away. */
static bool receive(struct channel *ch, int flags)
{
	ssize_t len;

	watchdog_poll();
	if (ch->session->role->status || !ch->peer.any.sa_family)
		len = receive_in_full(ch, flags | MSG_TRUNC);
	else
		len = receive_plain(ch, flags | MSG_TRUNC);
	if (len >= 0)
		watchdog_feed();
	else if (errno != EAGAIN && errno != EINTR)
		fail("recvmsg: %m");
	return len >= 0;
}

/*
 * RDS also reports EPOLLIN after any congestion update, so a ready socket may be
 * empty. Reading no more than can be in flight saves the call that would only
 * find that out; what is left over is reported again.
 */
static void receive_ready(struct session *s)
{
	struct epoll_event events[EVENTS_PER_WAIT];
	int ready = epoll_wait(s->epoll_fd, events, EVENTS_PER_WAIT, -1);
	__u64 budget = s->params.depth;

	if (ready < 0)
		retry_or_fail("epoll_wait");
	if (budget > MESSAGES_PER_EVENT)
		budget = MESSAGES_PER_EVENT;
	for (int i = 0; i < ready; i++)
		for (__u64 n = 0; n < budget; n++)
			if (!receive(events[i].data.ptr, MSG_DONTWAIT))
				break;
}

void session_step(struct session *s)
{
	if (s->params.sockets > 1)
		receive_ready(s);
	else
		receive(s->channels, 0);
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
	while (rdsock_ping(ch->fd, &ch->peer, MSG_DONTWAIT) < 0)
		if (!nap_until(deadline))
			return;
	/* The watchdog's tick ends each wait. */
	while (rdsock_take_pong(ch->fd, 0) != 1 && clock_ns() < deadline)
		;
}
