/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_QUEUE_H
#define _RDS_IB_QUEUE_H

#include <rds/core.h>

#include "ib_ring.h"

/* What is known of a message's READ, WRITE and atomic, apart from the present QP */
enum rds_ib_ops_state {
	RDS_IB_OPS_OVER,		/* there are none, or they have been reported */
	RDS_IB_OPS_NOT_RUN,
	RDS_IB_OPS_MAY_HAVE_RUN,	/* on an earlier QP */
};

/* A message that the transport has taken, and holds a reference on */
struct rds_ib_entry {
	struct rds_message *rm;		/* NULL once it has been given back */
	u64 ticket;			/* the registrations that must come first */
	u8 ops;				/* an enum rds_ib_ops_state */
	u8 status;			/* RDS_RDMA_*, if an operation has failed */
	bool ask_ack:1;
	bool skipped:1;			/* nothing more of it is sent */
	bool was_sent:1;		/* the peer may have it */
	bool check_key:1;		/* ask the peer before its operation is posted again */
	bool was_refused:1;		/* a second refusal is final */

	/* Its operations on the present QP */
	bool running:1;			/* they are mapped, and a cancel waits for them */
	bool posted:1;			/* the device has had a part of them */
	bool atomic_posted:1;
	bool notify_rdma:1;		/* RDS_RDMA_NOTIFY_ME, hidden from the socket layer */
	bool notify_atomic:1;
};

/**
 * struct rds_ib_queue - a connection's messages, from the socket layer's call to the peer's ack
 * @ring: their places; the counts below lie between its head and its tail, in this order
 * @entries: NULL while @ring has no places
 * @retired: entries before this one are unmapped and reported, and wait for an ack
 * @done: the device has finished with those before this one
 * @next: the first that is not wholly posted
 * @bytes: payload of all of them
 *
 * It belongs to the endpoint that is up, under its send lock. Between two of
 * those it belongs to the connection, under cp_cm_lock.
 */
struct rds_ib_queue {
	struct rds_ib_ring ring;
	struct rds_ib_entry *entries;
	u32 retired;
	u32 done;
	u32 next;
	u32 bytes;
};

static inline struct rds_ib_entry *rds_ib_entry_at(const struct rds_ib_queue *queue, u32 count)
{
	return &queue->entries[rds_ib_ring_index(&queue->ring, count)];
}

static inline u64 rds_ib_seq(const struct rds_message *rm)
{
	return be64_to_cpu(rm->m_inc.i_hdr.h_sequence);
}

static inline u32 rds_ib_payload_len(const struct rds_message *rm)
{
	return be32_to_cpu(rm->m_inc.i_hdr.h_len);
}

static inline bool rds_ib_has_ops(const struct rds_message *rm)
{
	return rm->rdma.op_active || rm->atomic.op_active;
}

/* Has its socket cancelled it, or been closed? A pong never had one. */
static inline bool rds_ib_left_socket(const struct rds_message *rm)
{
	return rm->m_rs && !test_bit(RDS_MSG_ON_SOCK, &rm->m_flags);
}

bool rds_ib_queue_is_full(const struct rds_ib_queue *queue);
struct rds_ib_entry *rds_ib_queue_add(struct rds_ib_queue *queue, struct rds_message *rm);
void rds_ib_queue_put(struct rds_ib_queue *queue, struct rds_ib_entry *entry);
void rds_ib_queue_rewind(struct rds_ib_queue *queue);
bool rds_ib_queue_has_grown(const struct rds_ib_queue *queue);
void rds_ib_queue_trim(struct rds_ib_queue *queue);
bool rds_ib_entry_is_unwanted(const struct rds_ib_entry *entry);
void rds_ib_entry_skip_if_unwanted(struct rds_ib_entry *entry);

#endif
