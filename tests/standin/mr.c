// SPDX-License-Identifier: GPL-2.0
/* MRs: their limits, and whether a REG_MR describes what was mapped. */
#include <linux/moduleparam.h>

#include "standin.h"

/* cxgb4 puts up to this many pages into the work request itself: see build_memreg(). */
#define IMMEDIATE_PAGES	32

static unsigned int mr_limit = UINT_MAX;
module_param(mr_limit, uint, 0644);
MODULE_PARM_DESC(mr_limit, "A device runs out of MRs at this many, as if others had the rest");

/* What the last ib_map_mr_sg() has left in an MR */
struct standin_mr {
	u32 max_pages;
	u64 iova;
	u64 length;
	bool posted;
};

static unsigned long standin_mr_index(const struct ib_mr *ib)
{
	return ib->lkey >> 8;
}

static u32 standin_mr_pages(const struct ib_mr *ib)
{
	return DIV_ROUND_UP((ib->iova & (ib->page_size - 1)) + ib->length, ib->page_size);
}

static struct ib_mr *standin_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 max_pages)
{
	struct standin_device *dev = standin_of(pd->device);
	struct standin_mr *mr;
	struct ib_mr *ib;

	might_sleep();
	if (standin_breaks(dev, max_pages > pd->device->attrs.max_fast_reg_page_list_len,
			   "has no MR of so many pages"))
		return ERR_PTR(-EINVAL);
	mr = atomic_read(&dev->nr_mrs) < mr_limit ? kzalloc(sizeof(*mr), GFP_KERNEL) : NULL;
	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->max_pages = max_pages;
	ib = dev->real.alloc_mr(pd, type, max_pages);
	if (!IS_ERR(ib) && xa_insert(&dev->mrs, standin_mr_index(ib), mr, GFP_KERNEL)) {
		ib->device = pd->device;
		dev->real.dereg_mr(ib, NULL);
		ib = ERR_PTR(-ENOMEM);
	}
	if (IS_ERR(ib))
		kfree(mr);
	else
		atomic_inc(&dev->nr_mrs);
	return ib;
}

static int standin_dereg_mr(struct ib_mr *ib, struct ib_udata *udata)
{
	struct standin_device *dev = standin_of(ib->device);
	struct standin_mr *mr = xa_erase(&dev->mrs, standin_mr_index(ib));

	might_sleep();
	if (mr)
		atomic_dec(&dev->nr_mrs);
	kfree(mr);
	return dev->real.dereg_mr(ib, udata);
}

static int standin_map_mr_sg(struct ib_mr *ib, struct scatterlist *sg, int segments,
			     unsigned int *offset)
{
	struct standin_device *dev = standin_of(ib->device);
	struct standin_mr *mr = xa_load(&dev->mrs, standin_mr_index(ib));
	int ret;

	might_sleep_if(standin_has(dev, STANDIN_MAPPING_SLEEPS));
	if (standin_breaks(dev, !(ib->page_size & dev->is->page_sizes), "lacks this page size") ||
	    standin_breaks(dev, offset && *offset && standin_has(dev, STANDIN_IGNORES_SG_OFFSET),
			   "ignores sg_offset"))
		return -EINVAL;
	ret = dev->real.map_mr_sg(ib, sg, segments, offset);
	mr->iova = ib->iova;
	mr->length = ret < 0 ? 0 : ib->length;
	mr->posted = false;
	standin_breaks(dev, ret >= 0 && standin_mr_pages(ib) > mr->max_pages,
		       "has no room for so many pages in this MR");
	return ret;
}

/* Return 0, or the error with which the driver refuses a REG_MR. Context: Any. */
int standin_check_reg(struct standin_device *dev, const struct ib_reg_wr *reg)
{
	const struct ib_mr *ib = reg->mr;
	struct standin_mr *mr = xa_load(&dev->mrs, standin_mr_index(ib));

	/* Only trying tells this, so it is no fault. */
	if ((reg->access & IB_ACCESS_REMOTE_ATOMIC) &&
	    standin_has(dev, STANDIN_REFUSES_ATOMIC_ACCESS))
		return -EINVAL;
	/* Adapters take the first byte's place in its page from the iova. */
	if (standin_breaks(dev, !ib->length || ib->length > mr->length ||
			   ((ib->iova ^ mr->iova) & (ib->page_size - 1)),
			   "would register other bytes than were mapped") ||
	    standin_breaks(dev, mr->posted && standin_has(dev, STANDIN_REG_SWAPS_PAGE_LIST) &&
			   standin_mr_pages(ib) > IMMEDIATE_PAGES,
			   "registers wrong addresses if a mapping is posted twice"))
		return -EINVAL;
	mr->posted = true;
	return 0;
}

void standin_wrap_mr(struct ib_device_ops *ops)
{
	ops->alloc_mr = standin_alloc_mr;
	ops->dereg_mr = standin_dereg_mr;
	ops->map_mr_sg = standin_map_mr_sg;
}
