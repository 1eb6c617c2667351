// SPDX-License-Identifier: GPL-2.0
/*
 * Completions, as an adapter reports them.
 *
 * A send queue's completions come in the order of its requests, although siw can report a
 * SEND or a WRITE before an earlier READ. After an error the rest is flushed. Slots are free
 * again only when a completion has been polled, as in mlx5r_wq_overflow(). The completions
 * of a destroyed QP's sends are discarded, as in __mlx5_ib_cq_clean().
 */
#include "standin.h"

static void standin_interrupt(struct irq_work *work)
{
	struct standin_cq *cq = container_of(work, struct standin_cq, interrupt);

	cq->handler(cq->ib, cq->ib->cq_context);
}

/* An adapter calls a CQ's handler from an interrupt, and a software device from a thread. */
static void standin_raise_interrupt(struct ib_cq *ib, void *context)
{
	irq_work_queue(&standin_cq(ib)->interrupt);
}

static int standin_create_cq(struct ib_cq *ib, const struct ib_cq_init_attr *attr,
			     struct uverbs_attr_bundle *attrs)
{
	struct standin_cq *cq = standin_cq(ib);

	might_sleep();
	spin_lock_init(&cq->lock);
	INIT_LIST_HEAD(&cq->qps);
	init_irq_work(&cq->interrupt, standin_interrupt);
	cq->ib = ib;
	cq->handler = ib->comp_handler;
	if (cq->handler && !ib->uobject)
		ib->comp_handler = standin_raise_interrupt;
	return standin_of(ib->device)->real.create_cq(ib, attr, attrs);
}

static int standin_destroy_cq(struct ib_cq *ib, struct ib_udata *udata)
{
	irq_work_sync(&standin_cq(ib)->interrupt);
	return standin_of(ib->device)->real.destroy_cq(ib, udata);
}

static void standin_flush_slot(struct standin_qp *qp, struct standin_slot *slot)
{
	slot->wc = (struct ib_wc){ .status = IB_WC_WR_FLUSH_ERR, .qp = qp->ib };
	slot->done = true;
}

static void standin_note_completion(struct standin_qp *qp, const struct ib_wc *wc)
{
	struct ib_event event = { qp->ib->device, { .qp = qp->ib }, IB_EVENT_QP_ACCESS_ERR };
	u32 count = lower_32_bits(wc->wr_id);
	struct standin_slot *slot = standin_slot(qp, count);

	if (count - qp->head >= qp->tail - qp->head || slot->done)
		return;
	slot->wc = *wc;
	slot->done = true;
	if (wc->status && wc->status != IB_WC_WR_FLUSH_ERR &&
	    standin_has(standin_of(qp->ib->device), STANDIN_ERRORS_ARE_ACCESS_EVENTS))
		qp->handler(&event, qp->ib->qp_context);
	/* This is what siw says of a request whose TCP connection has broken. */
	if (wc->status == IB_WC_LOC_QP_OP_ERR && !slot->local &&
	    qp->ib->device->node_type == RDMA_NODE_RNIC)
		standin_flush_slot(qp, slot);
	/* siw may never report a READ that it was waiting for when it failed. */
	for (u32 earlier = qp->head; wc->status && earlier != count; earlier++)
		if (standin_slot(qp, earlier)->awaited && !standin_slot(qp, earlier)->done)
			standin_flush_slot(qp, standin_slot(qp, earlier));
}

/* Return true, and the QP's next completion in @wc, unless that has yet to come. */
static bool standin_take_completion(struct standin_qp *qp, struct ib_wc *wc)
{
	const struct standin_device *dev = standin_of(qp->ib->device);

	for (u32 count = qp->head; count != qp->tail; count++) {
		struct standin_slot *slot = standin_slot(qp, count);

		if (!slot->done && slot->awaited)
			break;
		if (slot->done && qp->failed)
			standin_flush_slot(qp, slot);
		if (slot->done && (slot->signalled || slot->wc.status)) {
			*wc = slot->wc;
			if (wc->status && standin_has(dev, STANDIN_BLAMES_OLDEST) &&
			    count != qp->head) {
				standin_flush_slot(qp, slot);
				count = qp->head;
			}
			wc->wr_id = standin_slot(qp, count)->wr_id;
			qp->failed = wc->status;
			qp->head = count + 1;
			return true;
		}
	}
	return false;
}

static bool standin_poll_one(struct ib_cq *ib, struct ib_wc *wc)
{
	struct standin_cq *cq = standin_cq(ib);
	struct standin_qp *qp;

	for (;;) {
		list_for_each_entry(qp, &cq->qps, node)
			if (standin_take_completion(qp, wc))
				return true;
		if (standin_of(ib->device)->real.poll_cq(ib, 1, wc) != 1)
			return false;
		if (wc->wr_id >> 62 != STANDIN_SERIAL_TAG >> 30)
			return true;
		list_for_each_entry(qp, &cq->qps, node)
			if (qp->serial == upper_32_bits(wc->wr_id))
				standin_note_completion(qp, wc);
	}
}

static int standin_poll_cq(struct ib_cq *ib, int most, struct ib_wc *wcs)
{
	int count = 0;

	guard(spinlock_irqsave)(&standin_cq(ib)->lock);
	while (count < most && standin_poll_one(ib, &wcs[count]))
		count++;
	return count;
}

void standin_wrap_cq(struct ib_device_ops *ops)
{
	ops->size_ib_cq += sizeof(struct standin_cq);
	ops->create_cq = standin_create_cq;
	ops->destroy_cq = standin_destroy_cq;
	ops->poll_cq = standin_poll_cq;
}
