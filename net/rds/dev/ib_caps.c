// SPDX-License-Identifier: GPL-2.0
/*
 * What each device can do, and which of its faults need a workaround.
 *
 * No other file asks for a device's protocol or driver to choose a behaviour. They test
 * a feature of enum rds_ib_feature, so an adapter never pays for a software device's quirk.
 */
#include "ib_dev_priv.h"

#define RC_CAPS	(RDS_IB_CAP_END_TO_END | RDS_IB_CAP_SCATTER_READ | RDS_IB_CAP_SELF_CONNECT | \
		 RDS_IB_CAP_RNR_RETRY | RDS_IB_CAP_RETRY_LIMIT)

/* A device has the features of every row that it matches. iWARP has none of RC_CAPS. */
static const struct {
	bool (*protocol)(const struct ib_device *ib, u32 port);
	enum rdma_driver_id driver;
	u32 features;
} rds_ib_feature_table[] = {
	{ .protocol = rdma_protocol_ib, .features = RC_CAPS },
	{ .protocol = rdma_protocol_roce, .features = RC_CAPS },
	{
		.driver = RDMA_DRIVER_RXE,
		.features = RDS_IB_QUIRK_LATE_PACKETS | RDS_IB_QUIRK_FENCE_BLOCKS_RETRY |
			    RDS_IB_QUIRK_POST_DELAYS_RETRY | RDS_IB_QUIRK_EVENT_BEFORE_NAK,
	}, {
		.driver = RDMA_DRIVER_SIW,
		.features = RDS_IB_QUIRK_EVENT_BEFORE_NAK | RDS_IB_QUIRK_CONNECT_BLOCKS |
			    RDS_IB_QUIRK_FRAGILE_LISTENER | RDS_IB_QUIRK_REG_NEEDS_PEER |
			    RDS_IB_QUIRK_FLUSH_AS_OP_ERROR | RDS_IB_QUIRK_LENDS_PAGES,
	},
};

/* Return the enum rds_ib_feature bits of any device. Context: Any. */
u32 rds_ib_device_features(struct ib_device *ib)
{
	u32 features = 0;

	for (size_t i = 0; i < ARRAY_SIZE(rds_ib_feature_table); i++) {
		const typeof(*rds_ib_feature_table) *row = &rds_ib_feature_table[i];

		if (row->protocol ? row->protocol(ib, rdma_start_port(ib)) :
				    row->driver == ib->ops.driver_id)
			features |= row->features;
	}
	return features;
}

/* Tests use limits so small that every split and every full queue comes about. */
static void rds_ib_caps_shrink(struct rds_ib_caps *caps)
{
	caps->send_sge = 3;
	caps->read_sge = 1;
	caps->recv_sge = 3;
	caps->queue = RDS_IB_MIN_QUEUE;
	caps->mr_pages = min(caps->mr_pages, 128U);
	caps->reads_in = 1;
	caps->reads_out = 1;
}

/* Fill in @caps, or return false if the transport cannot use the device. Context: Any. */
bool rds_ib_caps_read(struct rds_ib_caps *caps, struct ib_device *ib)
{
	const struct ib_device_attr *attr = &ib->attrs;
	/* A QP's two queues share one CQ. */
	u32 queue = min(attr->max_qp_wr, attr->max_cqe / 2);

	if (!(attr->device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) || attr->max_send_sge < 3 ||
	    attr->max_recv_sge < 2 || attr->max_mr < RDS_IB_LEAST_MRS || queue <= RDS_IB_MIN_QUEUE)
		return false;
	caps->features = rds_ib_device_features(ib);
	caps->send_sge = min_t(u32, attr->max_send_sge, RDS_IB_MAX_SGE);
	caps->read_sge = clamp_t(u32, attr->max_sge_rd, 1, caps->send_sge);
	caps->recv_sge = min_t(u32, attr->max_recv_sge, 1 + RDS_IB_MAX_CHUNKS);
	caps->queue = queue - 1;
	caps->mr_pages = min_t(u32, attr->max_fast_reg_page_list_len,
			       RDS_MAX_MSG_SIZE / PAGE_SIZE + 1);
	caps->reads_in = min_t(u32, attr->max_qp_rd_atom, U8_MAX);
	caps->reads_out = min_t(u32, attr->max_qp_init_rd_atom, U8_MAX);
	if (rds_ib_small_limits)
		rds_ib_caps_shrink(caps);
	return true;
}
