/* SPDX-License-Identifier: GPL-2.0 */
/* Tracepoints of the RDS/RDMA transport. They take plain values, so any layer can use them. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM rds_rdma

#if !defined(_TRACE_RDS_RDMA_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_RDS_RDMA_H

#include <linux/in6.h>
#include <linux/tracepoint.h>
#include <rdma/ib_verbs.h>

#define RDS_IB_TRACE_NAME_MAX	20

DECLARE_EVENT_CLASS(rds_ib_conn_class,
	TP_PROTO(u32 conn, const struct in6_addr *peer, u8 tos, bool passive, u32 qp, u8 fast),
	TP_ARGS(conn, peer, tos, passive, qp, fast),
	TP_STRUCT__entry(
		__field(u32, conn)
		__field(u32, qp)
		__array(u8, peer, sizeof(struct in6_addr))
		__field(u8, tos)
		__field(u8, fast)
		__field(bool, passive)
	),
	TP_fast_assign(
		__entry->conn = conn;
		__entry->qp = qp;
		memcpy(__entry->peer, peer, sizeof(__entry->peer));
		__entry->tos = tos;
		__entry->fast = fast;
		__entry->passive = passive;
	),
	TP_printk("conn=%u peer=%pI6c tos=%u passive=%d qp=%u fast=%u", __entry->conn,
		  __entry->peer, __entry->tos, __entry->passive, __entry->qp, __entry->fast)
);

DEFINE_EVENT(rds_ib_conn_class, rds_ib_conn_attempt,
	TP_PROTO(u32 conn, const struct in6_addr *peer, u8 tos, bool passive, u32 qp, u8 fast),
	TP_ARGS(conn, peer, tos, passive, qp, fast));
DEFINE_EVENT(rds_ib_conn_class, rds_ib_conn_up,
	TP_PROTO(u32 conn, const struct in6_addr *peer, u8 tos, bool passive, u32 qp, u8 fast),
	TP_ARGS(conn, peer, tos, passive, qp, fast));

DECLARE_EVENT_CLASS(rds_ib_end_class,
	TP_PROTO(u32 conn, const struct in6_addr *peer, const char *reason),
	TP_ARGS(conn, peer, reason),
	TP_STRUCT__entry(
		__field(u32, conn)
		__array(u8, peer, sizeof(struct in6_addr))
		__array(char, reason, RDS_IB_TRACE_NAME_MAX)
	),
	TP_fast_assign(
		__entry->conn = conn;
		memcpy(__entry->peer, peer, sizeof(__entry->peer));
		strscpy_pad(__entry->reason, reason, RDS_IB_TRACE_NAME_MAX);
	),
	TP_printk("conn=%u peer=%pI6c reason=%s", __entry->conn, __entry->peer, __entry->reason)
);

DEFINE_EVENT(rds_ib_end_class, rds_ib_conn_drop,
	TP_PROTO(u32 conn, const struct in6_addr *peer, const char *reason),
	TP_ARGS(conn, peer, reason));
DEFINE_EVENT(rds_ib_end_class, rds_ib_conn_refuse,
	TP_PROTO(u32 conn, const struct in6_addr *peer, const char *reason),
	TP_ARGS(conn, peer, reason));

DECLARE_EVENT_CLASS(rds_ib_state_class,
	TP_PROTO(u32 conn, const char *state),
	TP_ARGS(conn, state),
	TP_STRUCT__entry(
		__field(u32, conn)
		__array(char, state, RDS_IB_TRACE_NAME_MAX)
	),
	TP_fast_assign(
		__entry->conn = conn;
		strscpy_pad(__entry->state, state, RDS_IB_TRACE_NAME_MAX);
	),
	TP_printk("conn=%u state=%s", __entry->conn, __entry->state)
);

DEFINE_EVENT(rds_ib_state_class, rds_ib_endpoint_state,
	TP_PROTO(u32 conn, const char *state), TP_ARGS(conn, state));
DEFINE_EVENT(rds_ib_state_class, rds_ib_tx_state,
	TP_PROTO(u32 conn, const char *state), TP_ARGS(conn, state));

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
	TP_PROTO(u32 qp, const struct ib_wc *wc),
	TP_ARGS(qp, wc),
	TP_STRUCT__entry(
		__field(const void *, id)
		__field(u32, qp)
		__field(u32, status)
		__field(u32, len)
	),
	TP_fast_assign(
		__entry->id = wc->wr_cqe;
		__entry->qp = qp;
		__entry->status = wc->status;
		__entry->len = wc->status ? 0 : wc->byte_len;
	),
	TP_printk("qp=%u id=%p status=%u len=%u", __entry->qp, __entry->id, __entry->status,
		  __entry->len)
);

DECLARE_EVENT_CLASS(rds_ib_mr_class,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined),
	TP_STRUCT__entry(
		__field(u32, key)
		__field(u32, pages)
		__field(bool, small)
		__field(bool, pipelined)
	),
	TP_fast_assign(
		__entry->key = key;
		__entry->pages = pages;
		__entry->small = small;
		__entry->pipelined = pipelined;
	),
	TP_printk("key=%#x pages=%u pool=%s backend=%s", __entry->key, __entry->pages,
		  __entry->small ? "8k" : "1m", __entry->pipelined ? "frmr" : "fmr")
);

DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_register,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_replay,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_release,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_dead,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_unpin,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined));
DEFINE_EVENT(rds_ib_mr_class, rds_ib_mr_destroy,
	TP_PROTO(u32 key, u32 pages, bool small, bool pipelined),
	TP_ARGS(key, pages, small, pipelined));

#endif

#include <trace/define_trace.h>
