/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_SESSION_H
#define TOOLS_SESSION_H

#include "params.h"
#include "rdsock.h"

/*
 * Two kinds of message share a socket. Data is test pattern and nothing else,
 * since it may be empty; all other messages are notes. Length tells them apart:
 * a note that would be as long as the data gets a byte of padding.
 */
#define NOTE_MAGIC	0x52444201	/* "RDB", and the protocol's version */
#define NOTE_BODY_MAX	(MAX_SOCKETS * sizeof(__be16))

struct note_header {
	__be32 magic;
	__be16 type;
	__be16 slot;
	__be64 value;
};

enum note_type {
	/* Sessions, in order. */
	NOTE_HELLO,	/* value: a session id; body: struct hello */
	NOTE_PORTS,	/* value: the agreed capacity; body: a port per channel */
	NOTE_JOIN,	/* on each channel, and echoed: gives the client's address */
	NOTE_FINISH,	/* on each channel, and confirmed; value: operations begun */
	NOTE_BYE,	/* the server may exit */
	NOTE_ERROR,	/* body: why the server gave up */
	/* Streams. */
	NOTE_START,	/* the server may send */
	NOTE_STOP,	/* the server is to send no more */
	NOTE_ACK,	/* value: messages received */
	NOTE_END,	/* value: messages sent, and there will be no more */
	/* RDMA. Each names a slot, and has the operation's number as value. */
	NOTE_REQUEST,
	NOTE_REPLY,
	NOTE_DROPPED,
};

struct hello {
	__be64 capacity;	/* of the client's socket buffers */
	__be64 params[PARAM_COUNT];
};

/* A note in host order. */
struct note {
	enum note_type type;
	unsigned int slot;
	__u64 value;
	const void *body;
	size_t body_len;		/* on receipt, with any padding */
	union rdsock_cmsg *cmsg;	/* to send with it, or NULL */
	rds_rdma_cookie_t cookie;	/* that arrived with it, or 0 */
};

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

/* One side of a workload. Any of the functions may be absent. */
struct role {
	/* Sets up the channel's state before any traffic. */
	void (*prepare)(struct channel *ch);
	/* Client only: begins the run. */
	void (*start)(struct channel *ch);
	/* A data message has arrived, and has been verified and counted. */
	void (*data)(struct channel *ch);
	/* Returns false if the note is not one that this role expects. */
	bool (*note)(struct channel *ch, const struct note *note);
	void (*status)(struct channel *ch, const struct rds_rdma_notify *status);
};

extern const struct role stream_role, rpc_client, rpc_server;
extern const struct role rdma_client, rdma_server;

struct session {
	struct params params;
	bool is_server;
	/* Takes the notes that set up and end the session; false for others. */
	bool (*control)(struct channel *ch, const struct note *note);

	const struct role *role;
	struct channel *channels;
	unsigned int opened;
	unsigned int awaited;	/* channels yet to finish the client's current step */
	int epoll_fd;		/* with more than one channel */
	void *in, *out;		/* message buffers */
};

/* Returns a socket for channel @index, with its TOS, or exits. */
int open_socket(const struct params *p, const union rdsock_addr *local,
		unsigned int index);

/* Opens the channels, spread over @nr_locals addresses. Returns their capacity. */
__u64 session_open(struct session *s, const union rdsock_addr *locals,
		   unsigned int nr_locals);
/* Fits the workload to the @capacity that both sides have, and prepares it. */
void session_prepare(struct session *s, __u64 capacity);
/* Handles what has arrived, waiting for no longer than a watchdog tick. */
void session_step(struct session *s);
/* Spends up to @ms on getting a last note through. Never fails. */
void session_farewell(struct session *s, const struct note *note, __u64 ms);

/* Returns false if the @len bytes at @message are not a note. */
bool note_decode(struct note *note, const void *message, size_t len);
/* Makes one attempt to send; returns like sendmsg(). */
ssize_t note_send(const struct channel *ch, const struct note *note, int flags);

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

/* The length of the data messages that this side sends or receives; -1 if none. */
ssize_t session_send_len(const struct session *s);
ssize_t session_receive_len(const struct session *s);

#endif
