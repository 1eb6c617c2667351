/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_ORDER_H
#define TOOLS_ORDER_H

#include "channel.h"

/* This many orders can be outstanding in a session. */
constexpr unsigned int ORDER_SLOTS = 32;

enum action : __u64 {
	/* These send a NOTE_REPLY with the operation, and the outcome after its status. */
	ACTION_WRITE,
	ACTION_READ,
	ACTION_ATOMIC,
	/* These have their outcome at once. */
	ACTION_NONE,
	ACTION_RESIZE,	/* data messages, which the server answers, now have this size */
	ACTION_RELEASE,	/* post all that is held, oldest first */
};

/* What a client of qualify asks the server to do. Each field is a __u64 underneath. */
struct order {
	enum action action;
	__u64 cookie;		/* 0 for the one that arrives with the order */
	__u64 remote_offset;
	__u64 size;
	__u64 local_offset;	/* of the server's buffer in its page */
	__u64 pieces;		/* of that buffer; 0 means 1 */
	__u64 pattern;		/* to write, or to expect from a READ */
	__u64 silent;		/* send no NOTE_REPLY */
	__u64 held;		/* wait for ACTION_RELEASE */
	__u64 atomic;		/* the type of its control message */
	__u64 operands[4];	/* as in struct rds_atomic_args */
};

struct outcome {
	__u64 status;
	__u64 cookie;		/* that arrived with the order */
	__u64 good_bytes;	/* before the first wrong word in the server's buffer */
	__u64 overrun;		/* bytes beside that buffer have changed */
	__u64 fetched;		/* by an atomic */
};

/* Sends the note @head, with the @size bytes of an order or an outcome as its body. */
void order_send(struct channel *ch, struct note head, const void *fields, size_t size);
/* Takes the same from @note. Returns false if its slot or its length is wrong. */
[[nodiscard]] bool order_decode(const struct note *note, void *fields, size_t size);

const char *action_name(enum action action);

#endif
