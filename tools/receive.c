// SPDX-License-Identifier: GPL-2.0
/*
 * A session's receive loop. It verifies data, decodes notes, and passes both
 * and RDMA statuses on to the workload's role.
 *
 * One socket is read with blocking calls; several are read as epoll reports them.
 */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "session.h"
#include "util.h"
#include "watchdog.h"

constexpr int EVENTS_PER_WAIT = 64;
constexpr __u64 MESSAGES_PER_EVENT = 256;
constexpr size_t STATUSES_PER_CALL = 64;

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
	struct iovec iov = { ch->session->in, ch->session->in_size };
	struct msghdr msg = {
		.msg_name = ch->peer.any.sa_family ? nullptr : &ch->peer,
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
	ssize_t len = recv(ch->fd, ch->session->in, ch->session->in_size, flags);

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
