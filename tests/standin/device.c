// SPDX-License-Identifier: GPL-2.0
/* A device's registration: its DMA, its attributes and its identity. */
#include <linux/dma-mapping.h>
#include <linux/module.h>

#include "shim.h"
#include "standin.h"

static char personality[32];
module_param_string(personality, personality, sizeof(personality), 0644);
MODULE_PARM_DESC(personality, "The adapter that new devices imitate, or none");

static bool bounce = true;
module_param(bounce, bool, 0644);
MODULE_PARM_DESC(bounce, "New devices use bounce buffers, if the kernel has swiotlb=force");

/* These depend on the firmware or on the fabric, so a test chooses them at any time. */
static bool refuses_atomic_access;
module_param(refuses_atomic_access, bool, 0644);
MODULE_PARM_DESC(refuses_atomic_access, "As mlx5r_umr_can_reconfig() does on some firmware");

static bool loses_own_packets;
module_param(loses_own_packets, bool, 0644);
MODULE_PARM_DESC(loses_own_packets, "A QP that is connected to itself gets no packets");

static bool no_loopback;
module_param(no_loopback, bool, 0644);
MODULE_PARM_DESC(no_loopback, "A QP cannot be connected to itself");

static unsigned short speed;
module_param(speed, ushort, 0644);
MODULE_PARM_DESC(speed, "A port has four lanes of this enum ib_port_speed, unless it is 0");

/* An adapter has a completion vector for each CPU, and its hosts have at least so many. */
#define VECTORS	8

/* Addresses do not say which device they are for, so a host's devices are all wrapped or none. */
static bool active;

struct ib_device standin_device_without_dma;
EXPORT_SYMBOL_GPL(standin_device_without_dma);

bool standin_has(const struct standin_device *dev, enum standin_oddity oddity)
{
	return oddity & (dev->is->oddities | refuses_atomic_access * STANDIN_REFUSES_ATOMIC_ACCESS |
			 loses_own_packets * STANDIN_LOSES_OWN_PACKETS |
			 no_loopback * STANDIN_NO_LOOPBACK);
}

bool standin_is_active(void)
{
	return active;
}
EXPORT_SYMBOL_GPL(standin_is_active);

/* Return where the CPU finds the memory behind an address in a work request. */
void *standin_dma_to_ptr(u64 addr)
{
	if (!active || WARN_ONCE(!pfn_valid(PHYS_PFN(addr)), "%#llx is no DMA address\n", addr))
		return (void *)(uintptr_t)addr;
	return phys_to_virt(addr);
}
EXPORT_SYMBOL_GPL(standin_dma_to_ptr);

static int standin_query_device(struct ib_device *ib, struct ib_device_attr *attr,
				struct ib_udata *udata)
{
	const struct standin_device *dev = standin_of(ib);
	const struct standin_personality *is = dev->is;
	int ret = dev->real.query_device(ib, attr, udata);

	attr->max_send_sge = min_t(u32, attr->max_send_sge, is->send_sge);
	attr->max_recv_sge = min_t(u32, attr->max_recv_sge, is->recv_sge);
	attr->max_sge_rd = min_t(u32, attr->max_sge_rd, is->read_sge);
	attr->max_qp_rd_atom = min_t(u32, attr->max_qp_rd_atom, is->reads);
	attr->max_qp_init_rd_atom = attr->max_qp_rd_atom;
	/* siw enforces its own limit on an MR, and rxe does not. */
	if (ib->node_type != RDMA_NODE_RNIC || is->mr_pages < attr->max_fast_reg_page_list_len)
		attr->max_fast_reg_page_list_len = is->mr_pages;
	attr->page_size_cap = is->page_sizes;
	attr->atomic_cap = is->atomics ? IB_ATOMIC_HCA : IB_ATOMIC_NONE;
	if (standin_has(dev, STANDIN_CLAIMS_MASKED_ATOMICS))
		attr->masked_atomic_cap = attr->atomic_cap;
	return ret;
}

static int standin_query_port(struct ib_device *ib, u32 port, struct ib_port_attr *attr)
{
	int ret = standin_of(ib)->real.query_port(ib, port, attr);

	if (speed) {
		attr->active_speed = speed;
		attr->active_width = IB_WIDTH_4X;
	}
	return ret;
}

/* The RDMA core's last reference to the device has gone. */
static void standin_dealloc_driver(struct ib_device *ib)
{
	struct standin_device *dev = standin_of(ib);

	dev->real.dealloc_driver(ib);
	platform_device_unregister(&dev->dma);
}

static void standin_release(struct device *dma)
{
	kfree(container_of(dma, struct standin_device, dma.dev));
}

static struct standin_device *standin_alloc(const struct standin_personality *is)
{
	struct standin_device *dev = kzalloc(sizeof(*dev), GFP_KERNEL);

	if (!dev)
		return NULL;
	dev->is = is;
	xa_init(&dev->mrs);
	dev->dma.name = KBUILD_MODNAME;
	dev->dma.id = PLATFORM_DEVID_AUTO;
	dev->dma.dev.release = standin_release;
	if (platform_device_register(&dev->dma)) {
		platform_device_put(&dev->dma);
		return NULL;
	}
	if (!bounce)
		dev->dma.dev.dma_io_tlb_mem = NULL;
	WARN_ON(dma_set_mask_and_coherent(&dev->dma.dev, DMA_BIT_MASK(64)));
	return dev;
}

/* This takes the place of ib_register_device() in rxe and siw. */
int standin_register_device(struct ib_device *ib, const char *name)
{
	const struct standin_personality *is = standin_find_personality(personality);
	struct standin_device *dev;

	active = is;
	if (!is)
		return (ib_register_device)(ib, name, NULL);
	dev = standin_alloc(is);
	if (!dev)
		return -ENOMEM;
	dev->real = ib->ops;
	ib->dma_device = &dev->dma.dev;
	ib->num_comp_vectors = VECTORS;
	ib->ops.query_device = standin_query_device;
	ib->ops.query_port = standin_query_port;
	ib->ops.dealloc_driver = standin_dealloc_driver;
	standin_wrap_connect(&ib->ops);
	standin_wrap_cq(&ib->ops);
	standin_wrap_mr(&ib->ops);
	standin_wrap_qp(&ib->ops);
	return (ib_register_device)(ib, name, ib->dma_device);
}
EXPORT_SYMBOL_GPL(standin_register_device);

/*
 * The RDMA core tells its clients of a device in the order of their loading. So uverbs has
 * noted the software device's id, which verbs programs need, and the transport sees this one.
 */
static int standin_take_identity(struct ib_device *ib)
{
	if (ib->ops.query_device == standin_query_device)
		ib->ops.driver_id = standin_of(ib)->is->driver;
	return 0;
}

static struct ib_client standin_client = {
	.name = KBUILD_MODNAME,
	.add = standin_take_identity,
};

/* There is no exit function, since devices could outlive it. */
static int __init standin_init(void)
{
	return ib_register_client(&standin_client);
}
module_init(standin_init);

MODULE_DESCRIPTION("Makes rxe and siw imitate real adapters, for tests");
MODULE_LICENSE("GPL");
