/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_CHANNEL_H
#define TOOLS_CHANNEL_H

#include "note.h"
#include "rdsock.h"

struct session;

/* One socket, and the state of its exchange with one socket of the peer. */
struct channel {
	struct session *session;
	unsigned int index;
	int fd;
	union rdsock_addr peer;
	__u64 send_key;		/* pattern of what this side supplies */
	__u64 receive_key;
	__u64 quota;		/* operations that this side may begin */
	__u64 sent;		/* data messages or RDMA requests */
	__u64 received;
	unsigned int unnotified;	/* RDMA operations awaiting a status */
	bool settled;		/* has done its part of the workload */
	bool finishing;		/* owes the client a NOTE_FINISH */
	void *state;		/* the role's */
};

/* Makes one attempt to send; returns like sendmsg(). */
ssize_t channel_try_send(const struct channel *ch, const struct note *note, int flags);
/* These block until the message is queued, or end the run. */
void channel_send(struct channel *ch, const struct note *note);
void channel_tell(struct channel *ch, enum note_type type, __u64 value);
void channel_send_data(struct channel *ch);

/* Fill and verify the payload of operation @seq. A mismatch ends the run. */
void channel_fill(const struct channel *ch, void *data, size_t len, __u64 seq);
void channel_verify(const struct channel *ch, const void *data, size_t len,
		    __u64 seq);
/* Ends the run unless the channel has received exactly @sent messages. */
void channel_expect(const struct channel *ch, __u64 sent);

/* Whether the channel may begin another operation. */
bool channel_may_begin(const struct channel *ch);
/* Records that the channel will begin no more and has none outstanding. */
void channel_settle(struct channel *ch);
/* Answers the client's NOTE_FINISH, if it has come and all is accounted for. */
void channel_confirm(struct channel *ch);

#endif
