/* SPDX-License-Identifier: GPL-2.0 */
/* Tracepoints of the RDS/RDMA transport. Include them through ib_trace.h. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM rds_rdma

#if !defined(_TRACE_RDS_RDMA_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_RDS_RDMA_H

#include <linux/tracepoint.h>

#define RDS_IB_REASON_NAME_MAX	20

DECLARE_EVENT_CLASS(rds_ib_conn_class,
	TP_PROTO(const struct rds_ib_endpoint *ep),
	TP_ARGS(ep),
	TP_STRUCT__entry(
		__field(u32, conn)
		__field(u32, qp)
		__array(u8, peer, sizeof(struct in6_addr))
		__field(u8, tos)
		__field(u8, fast)
		__field(bool, passive)
	),
	TP_fast_assign(
		__entry->conn = ep->conn->id;
		__entry->qp = ep->facts.qp_num;
		memcpy(__entry->peer, &ep->conn->peer, sizeof(__entry->peer));
		__entry->tos = ep->conn->tos;
		__entry->fast = ep->fast;
		__entry->passive = ep->passive;
	),
	TP_printk("conn=%u peer=%pI6c tos=%u passive=%d qp=%u fast=%u", __entry->conn,
		  __entry->peer, __entry->tos, __entry->passive, __entry->qp, __entry->fast)
);

DEFINE_EVENT(rds_ib_conn_class, rds_ib_conn_attempt,
	TP_PROTO(const struct rds_ib_endpoint *ep), TP_ARGS(ep));
DEFINE_EVENT(rds_ib_conn_class, rds_ib_conn_up,
	TP_PROTO(const struct rds_ib_endpoint *ep), TP_ARGS(ep));

DECLARE_EVENT_CLASS(rds_ib_end_class,
	TP_PROTO(u32 conn, const struct in6_addr *peer, enum rds_ib_reason reason),
	TP_ARGS(conn, peer, reason),
	TP_STRUCT__entry(
		__field(u32, conn)
		__array(u8, peer, sizeof(struct in6_addr))
		__array(char, reason, RDS_IB_REASON_NAME_MAX)
	),
	TP_fast_assign(
		__entry->conn = conn;
		memcpy(__entry->peer, peer, sizeof(__entry->peer));
		strscpy_pad(__entry->reason, rds_ib_reason_name(reason), RDS_IB_REASON_NAME_MAX);
	),
	TP_printk("conn=%u peer=%pI6c reason=%s", __entry->conn, __entry->peer, __entry->reason)
);

DEFINE_EVENT(rds_ib_end_class, rds_ib_conn_drop,
	TP_PROTO(u32 conn, const struct in6_addr *peer, enum rds_ib_reason reason),
	TP_ARGS(conn, peer, reason));
DEFINE_EVENT(rds_ib_end_class, rds_ib_conn_refuse,
	TP_PROTO(u32 conn, const struct in6_addr *peer, enum rds_ib_reason reason),
	TP_ARGS(conn, peer, reason));

TRACE_EVENT(rds_ib_post_send,
	TP_PROTO(const struct ib_qp *qp, const struct ib_send_wr *wr),
	TP_ARGS(qp, wr),
	TP_STRUCT__entry(
		__field(const void *, id)
		__field(u32, qp)
		__field(u32, opcode)
		__field(u32, flags)
		__field(u32, len)
		__field(u32, key)
	),
	TP_fast_assign(
		__entry->id = wr->wr_cqe;
		__entry->qp = qp->qp_num;
		__entry->opcode = wr->opcode;
		__entry->flags = wr->send_flags;
		__entry->len = rds_ib_wr_len(wr);
		__entry->key = rds_ib_wr_key(wr);
	),
	TP_printk("qp=%u id=%p opcode=%u flags=%#x len=%u key=%#x", __entry->qp, __entry->id,
		  __entry->opcode, __entry->flags, __entry->len, __entry->key)
);

TRACE_EVENT(rds_ib_post_recv,
	TP_PROTO(const struct ib_qp *qp, const struct ib_recv_wr *wr),
	TP_ARGS(qp, wr),
	TP_STRUCT__entry(
		__field(const void *, id)
		__field(u32, qp)
	),
	TP_fast_assign(
		__entry->id = wr->wr_cqe;
		__entry->qp = qp->qp_num;
	),
	TP_printk("qp=%u id=%p", __entry->qp, __entry->id)
);

TRACE_EVENT(rds_ib_completion,
	TP_PROTO(const struct ib_wc *wc),
	TP_ARGS(wc),
	TP_STRUCT__entry(
		__field(const void *, id)
		__field(u32, qp)
		__field(u32, status)
		__field(u32, len)
	),
	TP_fast_assign(
		__entry->id = wc->wr_cqe;
		__entry->qp = wc->qp ? wc->qp->qp_num : 0;
		__entry->status = wc->status;
		__entry->len = wc->status ? 0 : wc->byte_len;
	),
	TP_printk("qp=%u id=%p status=%u len=%u", __entry->qp, __entry->id, __entry->status,
		  __entry->len)
);

DECLARE_EVENT_CLASS(rds_ib_mr_class,
	TP_PROTO(const struct rds_ib_mr *mr),
	TP_ARGS(mr),
	TP_STRUCT__entry(
		__field(u32, key)
		__field(u32, pages)
		__field(bool, small)
		__field(bool, pipelined)
	),
	TP_fast_assign(
		__entry->key = mr->key;
		__entry->pages = mr->nr_pages;
		__entry->small = mr->pool->id == RDS_IB_POOL_8K;
		__entry->pipelined = mr->backend == &rds_ib_frmr_backend;
	),
	TP_printk("key=%#x pages=%u pool=%s backend=%s", __entry->key, __entry->pages,
		  __entry->small ? "8k" : "1m", __entry->pipelined ? "frmr" : "fmr")
);

DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_register,
	TP_PROTO(const struct rds_ib_mr *mr), TP_ARGS(mr));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_replay,
	TP_PROTO(const struct rds_ib_mr *mr), TP_ARGS(mr));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_release,
	TP_PROTO(const struct rds_ib_mr *mr), TP_ARGS(mr));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_dead,
	TP_PROTO(const struct rds_ib_mr *mr), TP_ARGS(mr));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_unpin,
	TP_PROTO(const struct rds_ib_mr *mr), TP_ARGS(mr));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_destroy,
	TP_PROTO(const struct rds_ib_mr *mr), TP_ARGS(mr));

#endif

#include <trace/define_trace.h>
