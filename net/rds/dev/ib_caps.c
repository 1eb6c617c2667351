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
	{ .driver = RDMA_DRIVER_BNXT_RE, .features = RDS_IB_QUIRK_VAGUE_ACCESS_EVENT },
	{
		.driver = RDMA_DRIVER_CXGB4,
		.features = RDS_IB_QUIRK_NO_WRITE_FENCE | RDS_IB_QUIRK_REG_SPOILS_PAGES,
	},
	{ .driver = RDMA_DRIVER_HNS, .features = RDS_IB_QUIRK_NO_LOCAL_INV },
	{ .driver = RDMA_DRIVER_IRDMA, .features = RDS_IB_QUIRK_BLAMES_OLDEST },
	{ .driver = RDMA_DRIVER_MLX5, .features = RDS_IB_QUIRK_POSTS_NO_ATOMICS },
	{ .driver = RDMA_DRIVER_QEDR, .features = RDS_IB_QUIRK_CLOSE_BLOCKS_FLUSH },
	{
		.driver = RDMA_DRIVER_RXE,
		.features = RDS_IB_QUIRK_LATE_PACKETS | RDS_IB_QUIRK_FENCE_BLOCKS_RETRY |
			    RDS_IB_QUIRK_POST_DELAYS_RETRY | RDS_IB_QUIRK_EVENT_BEFORE_NAK |
			    RDS_IB_QUIRK_COSTLY_POSTS | RDS_IB_QUIRK_NO_INTERRUPTS,
	}, {
		.driver = RDMA_DRIVER_SIW,
		.features = RDS_IB_QUIRK_EVENT_BEFORE_NAK | RDS_IB_QUIRK_CONNECT_BLOCKS |
			    RDS_IB_QUIRK_FRAGILE_LISTENER | RDS_IB_QUIRK_REG_NEEDS_PEER |
			    RDS_IB_QUIRK_FLUSH_AS_OP_ERROR | RDS_IB_QUIRK_LENDS_PAGES |
			    RDS_IB_QUIRK_COSTLY_POSTS | RDS_IB_QUIRK_NO_INTERRUPTS,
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
	caps->recv_sge = min(caps->recv_sge, 3U);
	caps->queue = RDS_IB_MIN_QUEUE;
	caps->mr_pages = min(caps->mr_pages, 128U);
	caps->reads_in = 1;
	caps->reads_out = 1;
}

static u8 rds_ib_read_depth(const struct rds_ib_caps *caps, int most)
{
	/* No more can be in flight, and cxgb4 takes them from a budget that all its QPs share. */
	if (!(caps->features & RDS_IB_CAP_SCATTER_READ))
		most = min(most, RDS_IB_READ_MRS);
	/* A peer's adapter may round what we offer up to a power of two. */
	return most > 0 ? rounddown_pow_of_two(min_t(int, most, U8_MAX)) : 0;
}

/* Add what the host's DMA imposes on the device, which only a mapping can tell. */
static int rds_ib_caps_read_dma(struct rds_ib_caps *caps, struct ib_device *ib)
{
	struct page *page;
	u64 addr;
	int ret;

	if (ib_uses_virt_dma(ib))
		return 0;
	page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!page)
		return -ENOMEM;
	ret = rds_ib_map_page(ib, page, 0, PAGE_SIZE, DMA_TO_DEVICE, &addr);
	if (!ret) {
		/* A mapping has a largest size only where it may be bounced. */
		if (dma_max_mapping_size(ib->dma_device) != SIZE_MAX)
			caps->features |= RDS_IB_QUIRK_NEEDS_SYNCS | RDS_IB_QUIRK_BOUNCES;
		else if (dma_need_sync(ib->dma_device, addr))
			caps->features |= RDS_IB_QUIRK_NEEDS_SYNCS;
		rds_ib_unmap_page(ib, addr, PAGE_SIZE, DMA_TO_DEVICE);
	}
	__free_page(page);
	return ret;
}

/* Return the speed of the device's fastest port in Gb/s, or 0. Context: Process; may sleep. */
u32 rds_ib_caps_read_gbps(struct ib_device *ib)
{
	/* Of one lane, by the bit of enum ib_port_speed, from SDR to XDR */
	static const u8 lane_gbps[] = { 2, 5, 10, 10, 14, 25, 50, 100, 200 };
	struct ib_port_attr attr;
	int gbps = 0;
	u32 port;

	rdma_for_each_port(ib, port) {
		if (ib_query_port(ib, port, &attr) || !attr.active_speed)
			continue;
		gbps = max(gbps, ib_width_enum_to_int(attr.active_width) *
			   lane_gbps[min_t(u32, __fls(attr.active_speed), sizeof(lane_gbps) - 1)]);
	}
	return gbps;
}

/* Fill in @caps. Return -EOPNOTSUPP if the transport cannot use the device. Context: Process. */
int rds_ib_caps_read(struct rds_ib_caps *caps, struct ib_device *ib)
{
	const struct ib_device_attr *attr = &ib->attrs;
	/* A QP's two queues may share one CQ. */
	u32 queue = min(attr->max_qp_wr, attr->max_cqe / 2);
	/* An MR's page must lie within one of the host's. */
	u32 page_sizes = attr->page_size_cap & (2 * PAGE_SIZE - 1);

	if (!(attr->device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) || attr->max_send_sge < 3 ||
	    !page_sizes || attr->max_mr < RDS_IB_LEAST_MRS || queue <= RDS_IB_MIN_QUEUE)
		return -EOPNOTSUPP;
	caps->features = rds_ib_device_features(ib);
	caps->send_sge = min_t(u32, attr->max_send_sge, RDS_IB_MAX_SGE);
	caps->read_sge = clamp_t(u32, attr->max_sge_rd, 1, caps->send_sge);
	caps->recv_sge = min_t(u32, attr->max_recv_sge, 1 + RDS_IB_MAX_CHUNKS);
	caps->queue = queue - 1;
	caps->page_size = rounddown_pow_of_two(page_sizes);
	caps->mr_pages = min_t(u32, attr->max_fast_reg_page_list_len,
			       RDS_MAX_MSG_SIZE / caps->page_size + 1);
	caps->reads_in = rds_ib_read_depth(caps, attr->max_qp_rd_atom);
	caps->reads_out = rds_ib_read_depth(caps, attr->max_qp_init_rd_atom);
	if (rds_ib_small_limits)
		rds_ib_caps_shrink(caps);
	return rds_ib_caps_read_dma(caps, ib);
}
