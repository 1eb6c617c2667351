/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_SESSION_H
#define TOOLS_SESSION_H

#include "channel.h"
#include "note.h"
#include "params.h"
#include "rdsock.h"

/*
 * One side of a workload. A client needs start(), and a side that is sent data
 * messages needs data(). The others may be absent.
 */
struct role {
	/* Sets up the channel's state before any traffic. */
	void (*prepare)(struct channel *ch);
	/* Client only: begins the run. */
	void (*start)(struct channel *ch);
	/* A data message has arrived, and has been verified and counted. */
	void (*data)(struct channel *ch);
	/* Returns false if the note is not one that this role expects. */
	bool (*note)(struct channel *ch, const struct note *note);
	/* The kernel has reported the outcome of an RDMA operation. */
	void (*status)(struct channel *ch, const struct rds_rdma_notify *status);
};

extern const struct role stream_role, rpc_client, rpc_server;
extern const struct role rdma_client, rdma_server, order_client, order_server;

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
	size_t in_size;
	__u64 capacity;		/* of the smallest socket buffer on either side */
};

/* Opens the channels, spread over @nr_locals addresses. Returns their capacity. */
__u64 session_open(struct session *s, const union rdsock_addr *locals,
		   unsigned int nr_locals);
/* Fits the workload to the @capacity that both sides have, and prepares it. */
void session_prepare(struct session *s, __u64 capacity);
/* Handles what has arrived, waiting for no longer than a watchdog tick. */
void session_step(struct session *s);
/* Spends up to @ms on getting a last note through. Never fails. */
void session_farewell(struct session *s, const struct note *note, __u64 ms);

/* The length of the data messages that this side sends or receives; -1 if none. */
ssize_t session_send_len(const struct session *s);
ssize_t session_receive_len(const struct session *s);

#endif
