/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_STATS_H
#define _RDS_IB_STATS_H

#include <linux/percpu.h>

/* Each is reported as ib_<name>; docs/configuration.md says what they count. */
#define RDS_IB_COUNTERS(C)								\
	C(connect_raced) C(listen_closed_stale) C(connect_refused) C(connect_timeouts)	\
	C(connect_fast) C(connect_stock) C(protocol_errors) C(key_errors)		\
	C(work_requests) C(posts) C(completions)					\
	C(tx_cq_event) C(tx_frames) C(tx_ring_full) C(tx_throttle)			\
	C(tx_sg_mapping_failure) C(tx_credit_updates) C(tx_key_waits)			\
	C(rx_cq_event) C(rx_ring_empty) C(rx_alloc_limit) C(rx_total_frags)		\
	C(rx_total_incs) C(rx_credit_updates) C(rx_parked) C(rx_held)			\
	C(ack_sent) C(ack_send_piggybacked) C(ack_received)				\
	C(rdma_mr_8k_alloc) C(rdma_mr_8k_free) C(rdma_mr_8k_used) C(rdma_mr_8k_reused)	\
	C(rdma_mr_8k_pool_flush) C(rdma_mr_8k_pool_wait) C(rdma_mr_8k_pool_depleted)	\
	C(rdma_mr_1m_alloc) C(rdma_mr_1m_free) C(rdma_mr_1m_used) C(rdma_mr_1m_reused)	\
	C(rdma_mr_1m_pool_flush) C(rdma_mr_1m_pool_wait) C(rdma_mr_1m_pool_depleted)	\
	C(frmr_registrations) C(frmr_pipelined) C(frmr_replayed) C(fmr_registrations)	\
	C(mr_sleeps) C(mr_inline_allocs) C(loopback_builds)				\
	C(dma_maps) C(dma_unmaps)							\
	C(dma_region_maps) C(dma_region_unmaps) C(dma_region_syncs)			\
	C(atomic_cswp) C(atomic_fadd) C(ops_refused)

#define RDS_IB_COUNTER_FIELD(name)	u64 name;

struct rds_ib_stats {
	RDS_IB_COUNTERS(RDS_IB_COUNTER_FIELD)
};

DECLARE_PER_CPU(struct rds_ib_stats, rds_ib_stats);

#define rds_ib_count(name)		this_cpu_inc(rds_ib_stats.name)
#define rds_ib_count_n(name, n)		this_cpu_add(rds_ib_stats.name, n)

struct rds_info_iterator;

void rds_ib_stats_sum(struct rds_ib_stats *sum);
unsigned int rds_ib_stats_copy(struct rds_info_iterator *iter, unsigned int room);

#endif
