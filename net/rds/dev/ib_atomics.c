// SPDX-License-Identifier: GPL-2.0
/*
 * Which atomics a device does for the kernel. Several drivers advertise some
 * that they then refuse, so the device is made to add to a word of our own.
 */
#include "ib_dev_priv.h"

/* Register the page of @sg with @mr, add to its first word, and fetch into its second. */
static int rds_ib_probe_add(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			    struct ib_mr *mr, struct scatterlist *sg, enum ib_wr_opcode opcode)
{
	struct ib_sge result = {
		.addr = sg_dma_address(sg) + sizeof(u64),
		.length = sizeof(u64),
		.lkey = mr->pd->local_dma_lkey,
	};
	struct ib_atomic_wr add = {
		.wr = { .opcode = opcode, .sg_list = &result, .num_sge = 1 },
		.rkey = mr->rkey,
		.compare_add = 1,
	};
	struct ib_reg_wr reg = {
		.wr = { .opcode = IB_WR_REG_MR, .next = &add.wr },
		.mr = mr,
		.key = mr->rkey,
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_ATOMIC,
	};

	if (ib_map_mr_sg(mr, sg, 1, NULL, PAGE_SIZE) != 1)
		return -EAGAIN;
	mr->iova = 0;
	return rds_ib_loopback_run_once(dev, addr, &reg.wr);
}

/* Return 0 if @opcode works, -EIO if it does not, and -EAGAIN if that is still open. */
static int rds_ib_probe_opcode(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			       struct scatterlist *sg, enum ib_wr_opcode opcode)
{
	struct ib_mr *mr = ib_alloc_mr(dev->pd, IB_MR_TYPE_MEM_REG, 1);
	int ret;

	if (IS_ERR(mr))
		return -EAGAIN;
	ret = rds_ib_probe_add(dev, addr, mr, sg, opcode);
	ib_dereg_mr(mr);
	return ret;
}

static unsigned int rds_ib_probe_opcodes(struct rds_ib_device *dev,
					 const struct rds_ib_address *addr, struct scatterlist *sg)
{
	int plain = rds_ib_probe_opcode(dev, addr, sg, IB_WR_ATOMIC_FETCH_AND_ADD);
	int masked = -EIO;

	if (!plain && dev->ib->attrs.masked_atomic_cap != IB_ATOMIC_NONE)
		masked = rds_ib_probe_opcode(dev, addr, sg, IB_WR_MASKED_ATOMIC_FETCH_AND_ADD);
	if (plain == -EAGAIN || masked == -EAGAIN)
		return 0;
	return RDS_IB_ATOMICS_KNOWN | (plain ? 0 : RDS_IB_ATOMICS_PLAIN) |
	       (masked ? 0 : RDS_IB_ATOMICS_MASKED);
}

/**
 * rds_ib_probe_atomics - find out by trying
 * @dev: a device that advertises atomics, and of which the caller is a user
 * @addr: one of its addresses
 *
 * Context: Process; sleeps. Not in a CM handler.
 * Return: RDS_IB_ATOMICS_*, or 0 if the attempt failed for some other reason.
 */
unsigned int rds_ib_probe_atomics(struct rds_ib_device *dev, const struct rds_ib_address *addr)
{
	unsigned int found = 0;
	struct scatterlist sg;
	struct page *page;

	page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!page)
		return 0;
	sg_init_table(&sg, 1);
	sg_set_page(&sg, page, PAGE_SIZE, 0);
	if (rds_ib_map_sg(dev->ib, &sg, 1, DMA_BIDIRECTIONAL)) {
		found = rds_ib_probe_opcodes(dev, addr, &sg);
		rds_ib_unmap_sg(dev->ib, &sg, 1, DMA_BIDIRECTIONAL);
	}
	__free_page(page);
	return found;
}
