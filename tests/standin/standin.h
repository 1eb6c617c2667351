/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The stand-in: it makes a device of rxe or siw behave like one family of real adapters.
 *
 * It wraps the device's table of operations. A use of verbs that the real driver would
 * refuse, or would silently get wrong, is a kernel warning here, which fails the test.
 * docs/testing.md says how the lab uses it.
 */
#ifndef _STANDIN_H
#define _STANDIN_H

#include <linux/platform_device.h>
#include <linux/irq_work.h>
#include <rdma/ib_verbs.h>

/* personalities.c says which function of which driver each of these comes from. */
enum standin_oddity {
	STANDIN_REG_SWAPS_PAGE_LIST	= BIT(0),	/* a long one, in place, at each post */
	STANDIN_IGNORES_SG_OFFSET	= BIT(1),
	STANDIN_FADD_ADDS_NOTHING	= BIT(2),
	STANDIN_REFUSES_ATOMIC_ACCESS	= BIT(3),	/* in a REG_MR */
	STANDIN_LOSES_OWN_PACKETS	= BIT(4),
	STANDIN_NO_LOOPBACK		= BIT(5),
	STANDIN_CLAIMS_MASKED_ATOMICS	= BIT(6),
	STANDIN_MAPPING_SLEEPS		= BIT(7),
	STANDIN_EIGHT_LEVELS		= BIT(8),	/* of service */
	STANDIN_ERRORS_ARE_ACCESS_EVENTS = BIT(9),
	STANDIN_SEND_QUEUE_OF_2_MIB	= BIT(10),
	STANDIN_BLAMES_OLDEST		= BIT(11),	/* unreaped request, for any error */
	STANDIN_STAYS_TERMINATED	= BIT(12),	/* and refuses the error state */
	STANDIN_CLOSE_BLOCKS_FLUSH	= BIT(13),
	STANDIN_IPV4_ONLY		= BIT(14),
};

/**
 * struct standin_personality - what one driver allows
 * @name: as the module parameter names it
 * @driver: what the device says that it is
 * @send_sge: max_send_sge
 * @recv_sge: max_recv_sge
 * @read_sge: max_sge_rd
 * @reads: max_qp_rd_atom and max_qp_init_rd_atom
 * @mr_pages: max_fast_reg_page_list_len
 * @page_sizes: page_size_cap
 * @atomics: it advertises atomics
 * @opcodes: what post_send takes on an RC QP, as a mask of STANDIN_OP()
 * @unfenced: the opcodes on which it ignores IB_SEND_FENCE
 * @oddities: enum standin_oddity
 *
 * Where the software device underneath has a lower limit, that one holds.
 */
struct standin_personality {
	const char *name;
	enum rdma_driver_id driver;
	u32 send_sge;
	u32 recv_sge;
	u32 read_sge;
	u32 reads;
	u32 mr_pages;
	u64 page_sizes;
	bool atomics;
	u64 opcodes;
	u64 unfenced;
	u32 oddities;
};

#define STANDIN_OP(name)	BIT_ULL(IB_WR_##name)
#define ATOMICS			(STANDIN_OP(ATOMIC_CMP_AND_SWP) | STANDIN_OP(ATOMIC_FETCH_AND_ADD))

const struct standin_personality *standin_find_personality(const char *name);

/**
 * struct standin_device - one wrapped device
 * @dma: what its DMA is done for
 * @is: its personality
 * @real: the software device's own operations
 * @mrs: a struct standin_mr for each MR of the kernel's, by its key's index
 * @nr_mrs: how many there are
 */
struct standin_device {
	struct platform_device dma;
	const struct standin_personality *is;
	struct ib_device_ops real;
	struct xarray mrs;
	atomic_t nr_mrs;
};

static inline struct standin_device *standin_of(const struct ib_device *ib)
{
	return container_of(ib->dma_device, struct standin_device, dma.dev);
}

bool standin_has(const struct standin_device *dev, enum standin_oddity oddity);

/* Warn, and evaluate to true, if the caller has broken a rule of the real driver. */
#define standin_breaks(dev, condition, rule)	WARN(condition, "%s %s\n", (dev)->is->name, rule)

/* A posted send request */
struct standin_slot {
	u64 wr_id;
	bool signalled;		/* by the caller */
	bool awaited;		/* the software device will report it */
	bool local;		/* a REG_MR or a LOCAL_INV */
	bool done;
	struct ib_wc wc;	/* valid once it is done */
};

/* This follows the software device's own CQ. */
struct standin_cq {
	spinlock_t lock;	/* guards the list, and the send queues of its QPs */
	struct list_head qps;
	struct ib_cq *ib;
	ib_comp_handler handler;
	struct irq_work interrupt;
};

/**
 * struct standin_qp - what follows the software device's own QP
 * @ib: the QP
 * @slots: its send queue; NULL unless this is an RC QP of the kernel's
 * @depth: how many requests the caller has asked for
 * @head: counts the slots that are free again
 * @tail: counts the posted requests
 * @failed: an error has been reported
 * @serial: tells its completions from those of a destroyed QP
 * @node: in its send CQ's list
 * @cap: what the caller has asked for
 * @to_itself: its packets are addressed to itself
 * @terminated: it has refused a request of the peer's
 * @first_stop: IB_QPS_SQD or IB_QPS_ERR, whichever it was moved to first
 * @handler: the RDMA core's handler of its events
 * @event: the latest one
 * @event_work: delivers that
 */
struct standin_qp {
	struct ib_qp *ib;
	struct standin_slot *slots;
	u32 depth;
	u32 head;
	u32 tail;
	bool failed;
	u32 serial;
	struct list_head node;
	struct ib_qp_cap cap;
	bool to_itself;
	bool terminated;
	enum ib_qp_state first_stop;
	void (*handler)(struct ib_event *event, void *context);
	struct ib_event event;
	struct delayed_work event_work;
};

static inline struct standin_cq *standin_cq(struct ib_cq *cq)
{
	return (void *)cq + standin_of(cq->device)->real.size_ib_cq;
}

static inline struct standin_qp *standin_qp(struct ib_qp *qp)
{
	return (void *)qp + standin_of(qp->device)->real.size_ib_qp;
}

static inline struct standin_slot *standin_slot(struct standin_qp *qp, u32 count)
{
	return &qp->slots[count & (roundup_pow_of_two(qp->depth) - 1)];
}

/* The top bits of each serial are these, which no kernel pointer or index has in a wr_id. */
#define STANDIN_SERIAL_TAG	0x40000000U

/* The software device gets this as a send's wr_id. */
static inline u64 standin_wr_id(const struct standin_qp *qp, u32 count)
{
	return (u64)qp->serial << 32 | count;
}

void standin_wrap_connect(struct ib_device_ops *ops);
void standin_wrap_cq(struct ib_device_ops *ops);
void standin_wrap_mr(struct ib_device_ops *ops);
void standin_wrap_qp(struct ib_device_ops *ops);
int standin_check_reg(struct standin_device *dev, const struct ib_reg_wr *reg);

#endif
