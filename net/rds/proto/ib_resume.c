// SPDX-License-Identifier: GPL-2.0
/*
 * What becomes of unacked messages when a QP is replaced.
 *
 * When the old QP has gone, rds_ib_resume_suspend() decides on each operation that it
 * had. When the new QP brings the peer's hello, rds_ib_resume_judge() decides on each
 * message that is left.
 *
 * A READ or WRITE that may have run is posted again if its message has not arrived,
 * because the peer's program cannot have acted on it then. That needs a peer which
 * says what has arrived. It also needs that no later atomic may have run, since that
 * could have handed the memory to someone else. Otherwise the operation is dropped.
 */
#include "ib_proto.h"

/* Return what to tell the peer first on a new QP. */
struct rds_ib_hello rds_ib_session_hello(const struct rds_ib_session *session)
{
	return (struct rds_ib_hello){
		.incarnation = session->incarnation,
		.peer_incarnation = session->peer_incarnation,
		.received = session->received,
	};
}

/* Take the peer's hello, which is all zero for stock. Return true if the peer has restarted. */
bool rds_ib_session_meet(struct rds_ib_session *session, const struct rds_ib_hello *hello)
{
	bool restarted = session->peer_incarnation != hello->incarnation;

	if (restarted) {
		session->peer_incarnation = hello->incarnation;
		session->peer_restarted = true;
		session->received = 0;
	}
	session->peer_syncs = hello->syncs;
	session->peer_received =
		hello->peer_incarnation == session->incarnation ? hello->received : 0;
	return restarted;
}

/**
 * rds_ib_resume_judge - decide on an unacked message, once the peer's hello has come
 * @session: the session
 * @progress: how far the message has got
 * @seq: its sequence number
 * @has_ops: it has an operation
 *
 * Return: RDS_IB_POST_AGAIN, or the status with which the message is finished.
 */
int rds_ib_resume_judge(const struct rds_ib_session *session,
			const struct rds_ib_progress *progress, u64 seq, bool has_ops)
{
	if (!progress->was_sent)
		return RDS_IB_POST_AGAIN;
	if (seq <= session->peer_received)
		return RDS_RDMA_SUCCESS;
	/* The operation's key named memory that is gone, and may now name other memory. */
	return session->peer_restarted && has_ops ? RDS_RDMA_DROPPED : RDS_IB_POST_AGAIN;
}

static bool rds_ib_ops_may_have_run(const struct rds_ib_progress *progress,
				    const struct rds_ib_failure *failure, u32 entry)
{
	return progress->posted &&
	       !(failure->write_refused && rds_ib_ring_before(failure->entry, entry));
}

/* Tell whether this message's atomic may have run. Then no operation up to it is repeatable. */
bool rds_ib_atomic_may_have_run(const struct rds_ib_progress *progress,
				const struct rds_ib_failure *failure, u32 entry)
{
	return progress->atomic_posted && rds_ib_ops_may_have_run(progress, failure, entry);
}

/**
 * rds_ib_resume_suspend - decide on the unfinished operations of a QP that has gone
 * @progress: how far they have got; updated for the next QP
 * @failure: what the QP's completions have told
 * @entry: their message's place in the queue
 * @repeatable: the peer resumes, and no atomic of this or a later message may have run
 *
 * Return: RDS_IB_POST_AGAIN, or the status to report. After a success the message
 * itself is still to be sent.
 */
int rds_ib_resume_suspend(struct rds_ib_progress *progress, const struct rds_ib_failure *failure,
			  u32 entry, bool repeatable)
{
	progress->was_sent |= progress->posted;
	/*
	 * A key that was passed outside RDS can be used before its REG_MR has run. So the first
	 * refusal is forgiven, and the peer is asked about the key on the next QP.
	 */
	if (progress->status == RDS_RDMA_REMOTE_ERROR && repeatable && !progress->was_refused) {
		progress->was_refused = true;
		progress->status = RDS_RDMA_SUCCESS;
	}
	if (progress->status || (failure->known && rds_ib_ring_before(entry, failure->entry)))
		return progress->status;
	if (rds_ib_ops_may_have_run(progress, failure, entry))
		progress->ops = RDS_IB_OPS_MAY_HAVE_RUN;
	if (progress->ops == RDS_IB_OPS_MAY_HAVE_RUN && !repeatable)
		return RDS_RDMA_DROPPED;
	/* The operation may be what has ended the QP, or may share a dead key with that one. */
	progress->check_key |= progress->posted;
	progress->posted = false;
	progress->atomic_posted = false;
	return RDS_IB_POST_AGAIN;
}

/* Take the peer's verdict on our query, or return how it breaks the protocol. */
enum rds_ib_reason rds_ib_resume_take_verdict(enum rds_ib_query_state *query)
{
	if (*query != RDS_IB_QUERY_SENT)
		return RDS_IB_BAD_ACK;
	*query = RDS_IB_QUERY_NONE;
	return RDS_IB_OK;
}
