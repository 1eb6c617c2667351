// SPDX-License-Identifier: GPL-2.0
/*
 * What each driver allows, from its source in drivers/infiniband/hw/ of Linux 7.3. Each rule
 * names the function that it comes from. Where that function takes a limit from firmware, the
 * value here is an estimate for a current card.
 */
#include "standin.h"

#define BASIC		(STANDIN_OP(SEND) | STANDIN_OP(SEND_WITH_INV) | STANDIN_OP(RDMA_WRITE) | \
			 STANDIN_OP(RDMA_READ) | STANDIN_OP(REG_MR))
#define LOCAL_INV	STANDIN_OP(LOCAL_INV)
#define READ_WITH_INV	STANDIN_OP(RDMA_READ_WITH_INV)

static const struct standin_personality standin_personalities[] = {
	{
		.name = "mlx5",
		.driver = RDMA_DRIVER_MLX5,
		/* mlx5_ib_query_device() */
		.send_sge = 30, .recv_sge = 32, .read_sge = 30, .reads = 16,
		.mr_pages = 65536, .page_sizes = GENMASK_ULL(63, 12), .atomics = true,
		/* handle_qpt_rc() refuses atomics. mlx5_ib_post_send() has its own fences. */
		.opcodes = BASIC | LOCAL_INV,
		.unfenced = STANDIN_OP(REG_MR),
		/* calc_sq_size() */
		.oddities = STANDIN_SEND_QUEUE_OF_2_MIB,
	}, {
		.name = "mlx4",
		.driver = RDMA_DRIVER_MLX4,
		/* mlx4_ib_query_device(). It also has masked atomics, which rxe cannot do. */
		.send_sge = 32, .recv_sge = 32, .read_sge = 30, .reads = 16,
		.mr_pages = 511, .page_sizes = GENMASK_ULL(63, 9), .atomics = true,
		/* _mlx4_ib_post_send() */
		.opcodes = BASIC | LOCAL_INV | ATOMICS,
	}, {
		.name = "bnxt_re",
		.driver = RDMA_DRIVER_BNXT_RE,
		/* bnxt_re_query_device(), bnxt_qplib_get_dev_attr() */
		.send_sge = 6, .recv_sge = 6, .read_sge = 6, .reads = 126,
		.mr_pages = 512, .page_sizes = GENMASK_ULL(30, 12), .atomics = true,
		/* bnxt_re_post_send(), bnxt_re_build_reg_wqe(), bnxt_re_build_inv_wqe() */
		.opcodes = BASIC | LOCAL_INV | ATOMICS,
		.unfenced = STANDIN_OP(REG_MR) | LOCAL_INV,
		.oddities =
			/* bnxt_re_build_atomic_wqe() puts the addend into the compare field. */
			STANDIN_FADD_ADDS_NOTHING |
			/* bnxt_re_query_device() */
			STANDIN_CLAIMS_MASKED_ATOMICS |
			/* bnxt_re_handle_qp_async_event() */
			STANDIN_ERRORS_ARE_ACCESS_EVENTS,
	}, {
		.name = "hns",
		.driver = RDMA_DRIVER_HNS,
		/* hns_roce_query_device() */
		.send_sge = 64, .recv_sge = 64, .read_sge = 64, .reads = 128,
		.mr_pages = 512, .page_sizes = GENMASK_ULL(27, 12), .atomics = true,
		/* set_rc_opcode() */
		.opcodes = BASIC | ATOMICS,
		/* hns_roce_map_mr_sg(), check_sl_valid() */
		.oddities = STANDIN_MAPPING_SLEEPS | STANDIN_EIGHT_LEVELS,
	}, {
		.name = "irdma",
		.driver = RDMA_DRIVER_IRDMA,
		/*
		 * irdma_query_device(), icrdma_init_hw(). On a host with 64 KiB pages the card has
		 * only a page size below the host's. Here it has a quarter of the host's.
		 */
		.send_sge = 13, .recv_sge = 13, .read_sge = 13, .reads = 127,
		.mr_pages = 262144, .page_sizes = PAGE_SIZE / 4 | SZ_2M | SZ_1G,
		/* irdma_post_send() */
		.opcodes = BASIC | LOCAL_INV | READ_WITH_INV,
		/* irdma_uk_cq_poll_cmpl() */
		.oddities = STANDIN_BLAMES_OLDEST,
	}, {
		.name = "cxgb4",
		.driver = RDMA_DRIVER_CXGB4,
		/* c4iw_query_device(), t4_max_fr_depth() */
		.send_sge = 17, .recv_sge = 4, .read_sge = 1, .reads = 32,
		.mr_pages = 128, .page_sizes = GENMASK_ULL(27, 12),
		/* c4iw_post_send() */
		.opcodes = BASIC | LOCAL_INV | READ_WITH_INV,
		.unfenced = ~(STANDIN_OP(SEND) | STANDIN_OP(SEND_WITH_INV) | LOCAL_INV),
		/* build_memreg(), c4iw_modify_qp() */
		.oddities = STANDIN_REG_SWAPS_PAGE_LIST | STANDIN_STAYS_TERMINATED,
	}, {
		.name = "qedr",
		.driver = RDMA_DRIVER_QEDR,
		/* qedr_query_device() */
		.send_sge = 4, .recv_sge = 4, .read_sge = 4, .reads = 32,
		.mr_pages = 16383, .page_sizes = GENMASK_ULL(31, 12), .atomics = true,
		/* __qedr_post_send() also takes atomics, which iWARP does not carry. */
		.opcodes = BASIC | LOCAL_INV | READ_WITH_INV,
		.oddities =
			/* qedr_map_mr_sg() */
			STANDIN_IGNORES_SG_OFFSET |
			/* qedr_addr4_resolve() finds no MAC address for the host's own. */
			STANDIN_NO_LOOPBACK |
			/* qed_iwarp_modify_qp(), in drivers/net/ethernet/qlogic/qed/ */
			STANDIN_CLOSE_BLOCKS_FLUSH,
	}, {
		.name = "erdma",
		.driver = RDMA_DRIVER_ERDMA,
		/* erdma_query_device(). Of the page sizes, erdma_ib_alloc_mr() sets only one. */
		.send_sge = 6, .recv_sge = 1, .read_sge = 1, .reads = 128,
		.mr_pages = 512, .page_sizes = PAGE_SIZE,
		/* erdma_push_one_sqe() */
		.opcodes = BASIC | LOCAL_INV | READ_WITH_INV,
		/* erdma_connect() */
		.oddities = STANDIN_IPV4_ONLY,
	},
};

/* Return the personality whose name is the first line of @name, or NULL. */
const struct standin_personality *standin_find_personality(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(standin_personalities); i++)
		if (sysfs_streq(name, standin_personalities[i].name))
			return &standin_personalities[i];
	return NULL;
}
