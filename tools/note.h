/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_NOTE_H
#define TOOLS_NOTE_H

#include <sys/types.h>

#include "params.h"
#include "rdsock.h"

/*
 * Two kinds of message share a socket. Data is test pattern and nothing else,
 * since it may be empty; all other messages are notes. Length tells them apart:
 * a note that would be as long as the data gets a byte of padding.
 */
constexpr __u32 NOTE_MAGIC = 0x52444201;	/* "RDB", and the protocol's version */
constexpr size_t NOTE_BODY_MAX = MAX_SOCKETS * sizeof(__be16);

struct note_header {
	__be32 magic;
	__be16 type;
	__be16 slot;
	__be64 value;
};

constexpr size_t NOTE_MAX = sizeof(struct note_header) + NOTE_BODY_MAX + 1;

/* Room for any note as it travels, with its padding. */
struct note_message {
	struct note_header header;
	char body[NOTE_BODY_MAX + 1];
};

enum note_type : __u16 {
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
	/* Qualify. An order names a slot; its NOTE_REPLY and its outcome name the same. */
	NOTE_ORDER,	/* value: its number; body: struct order */
	NOTE_OUTCOME,	/* value: the order's number; body: struct outcome */
	NOTE_HOST,	/* asks, and answers with the body struct host */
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
	union rdsock_cmsg *cmsg;	/* to send with it, or nullptr */
	rds_rdma_cookie_t cookie;	/* that arrived with it, or 0 */
};

/* Returns the length of @message, which differs from @data_len. */
[[nodiscard]]
size_t note_encode(struct note_message *message, const struct note *note,
		   ssize_t data_len);
/* Returns false if the @len bytes at @message are not a note. */
[[nodiscard]] bool note_decode(struct note *note, const void *message, size_t len);

#endif
