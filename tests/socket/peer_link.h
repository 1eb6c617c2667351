/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PEER_LINK_H
#define PEER_LINK_H

#include <linux/types.h>
#include <rdma/rdma_cma.h>

constexpr int LINK_PATIENCE_MS = 10000;
constexpr size_t LINK_MAX_SEND = 128 * 1024;
constexpr size_t LINK_SHOWN_PRIVATE = 56;

struct bytes {
	__u8 *data;
	size_t len;
};

/*
 * One connection. Every function prints the events that pass while it runs.
 * None reports failure: the process exits, with 0 if the other side rejects or
 * disconnects, and with 1 on a timeout or a local error.
 */
struct link {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_comp_channel *completions;
	struct ibv_cq *cq;
	struct ibv_mr *mr;		/* the receive buffers, then the send buffer */

	/* What has happened so far */
	enum rdma_cm_event_type stage;	/* the last step of connecting */
	__u8 private_data[LINK_SHOWN_PRIVATE];
	size_t private_len;
	unsigned long frames;
	bool sending;
};

void link_connect(struct link *link, struct sockaddr *local, struct sockaddr *peer,
		  const struct bytes *private_data);
void link_accept(struct link *link, struct sockaddr *local, const struct bytes *private_data);
void link_send(struct link *link, enum ibv_wr_opcode opcode, const struct bytes *payload);
void link_expect(struct link *link, unsigned long frames);
void link_idle(struct link *link, int ms);
void link_await_hangup(struct link *link);
void link_disconnect(struct link *link);

#endif
