// SPDX-License-Identifier: GPL-2.0
/* The kernel's RC QPs: their limits, what may be posted on them, and their events. */
#include "standin.h"

/* An adapter has sent its NAK by the time of the event. rxe and siw send it afterwards. */
#define EVENT_DELAY	(HZ / 10)
/* No QP has this number. */
#define NOWHERE		0xfffffe
/* Of mlx5, whose largest request, a REG_MR, takes 160 bytes before the SGEs */
#define WQE_SIZE(sges)	ALIGN(160 + 16 * (sges), 64)

#define MASKED		(STANDIN_OP(MASKED_ATOMIC_CMP_AND_SWP) | \
			 STANDIN_OP(MASKED_ATOMIC_FETCH_AND_ADD))
#define READS		(STANDIN_OP(RDMA_READ) | STANDIN_OP(RDMA_READ_WITH_INV))
#define LOCAL		(STANDIN_OP(REG_MR) | STANDIN_OP(LOCAL_INV))

union standin_wr {
	struct ib_send_wr wr;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
	struct ib_reg_wr reg;
};

static void standin_event_worker(struct work_struct *work)
{
	struct standin_qp *qp = container_of(work, struct standin_qp, event_work.work);

	qp->handler(&qp->event, qp->ib->qp_context);
}

static void standin_event(struct ib_event *event, void *context)
{
	struct standin_qp *qp = standin_qp(event->element.qp);

	if (event->event != IB_EVENT_QP_ACCESS_ERR) {
		qp->handler(event, context);
		return;
	}
	qp->terminated = true;
	qp->event = *event;
	queue_delayed_work(system_long_wq, &qp->event_work, EVENT_DELAY);
}

static int standin_create_qp(struct ib_qp *ib, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct standin_device *dev = standin_of(ib->device);
	const struct ib_device_attr *most = &ib->device->attrs;
	struct standin_qp *qp = standin_qp(ib);
	static atomic_t serials;
	int ret;

	might_sleep();
	if (udata || attr->qp_type != IB_QPT_RC)
		return dev->real.create_qp(ib, attr, udata);
	if (standin_breaks(dev, attr->cap.max_send_sge > most->max_send_sge ||
			   attr->cap.max_recv_sge > most->max_recv_sge, "has too few SGEs") ||
	    standin_breaks(dev, standin_has(dev, STANDIN_SEND_QUEUE_OF_2_MIB) &&
			   attr->cap.max_send_wr * WQE_SIZE(attr->cap.max_send_sge) > SZ_2M,
			   "has no send queue so large"))
		return -EINVAL;
	qp->ib = ib;
	qp->cap = attr->cap;
	qp->depth = attr->cap.max_send_wr;
	qp->serial = STANDIN_SERIAL_TAG | atomic_inc_return(&serials) % STANDIN_SERIAL_TAG;
	qp->handler = ib->event_handler;
	INIT_DELAYED_WORK(&qp->event_work, standin_event_worker);
	qp->slots = kvcalloc(roundup_pow_of_two(qp->depth), sizeof(*qp->slots), GFP_KERNEL);
	ret = qp->slots ? dev->real.create_qp(ib, attr, udata) : -ENOMEM;
	if (ret) {
		kvfree(qp->slots);
		return ret;
	}
	ib->event_handler = standin_event;
	guard(spinlock_irqsave)(&standin_cq(attr->send_cq)->lock);
	list_add(&qp->node, &standin_cq(attr->send_cq)->qps);
	return 0;
}

/* Return 0, or the error with which the driver refuses to stop the QP in this way. */
static int standin_check_stop(struct standin_qp *qp, enum ib_qp_state state)
{
	struct standin_device *dev = standin_of(qp->ib->device);

	if (state != IB_QPS_SQD && state != IB_QPS_ERR)
		return 0;
	qp->first_stop = qp->first_stop ?: state;
	standin_breaks(dev, state == IB_QPS_ERR && qp->first_stop == IB_QPS_SQD &&
		       qp->head != qp->tail && standin_has(dev, STANDIN_CLOSE_BLOCKS_FLUSH),
		       "does not flush a QP that is closing");
	return qp->terminated && standin_has(dev, STANDIN_STAYS_TERMINATED) ? -EINVAL : 0;
}

static int standin_modify_qp(struct ib_qp *ib, struct ib_qp_attr *attr, int mask,
			     struct ib_udata *udata)
{
	struct standin_device *dev = standin_of(ib->device);
	struct standin_qp *qp = standin_qp(ib);
	struct ib_qp_attr copy = *attr;

	/* The transport's fault injection fails a QP from any context. */
	might_sleep_if(mask != IB_QP_STATE || attr->qp_state != IB_QPS_ERR);
	if (standin_breaks(dev, (mask & IB_QP_AV) && attr->ah_attr.sl > 7 &&
			   standin_has(dev, STANDIN_EIGHT_LEVELS), "refuses this service level"))
		return -EINVAL;
	if (qp->slots && (mask & IB_QP_STATE) && standin_check_stop(qp, attr->qp_state))
		return -EINVAL;
	/* The QP of another host can have the same number. */
	if ((mask & IB_QP_DEST_QPN) && attr->dest_qp_num == ib->qp_num &&
	    !memcmp(&attr->ah_attr.grh.dgid, &attr->ah_attr.grh.sgid_attr->gid,
		    sizeof(union ib_gid))) {
		qp->to_itself = true;
		if (standin_has(dev, STANDIN_NO_LOOPBACK))
			return -EINVAL;
		if (standin_has(dev, STANDIN_LOSES_OWN_PACKETS))
			copy.dest_qp_num = NOWHERE;
	}
	return dev->real.modify_qp(ib, &copy, mask, udata);
}

/* rxe's packet handlers can still use a failed QP. One in the RESET state takes no packets. */
static void standin_await_late_packets(struct standin_device *dev, struct ib_qp *ib)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RESET };

	dev->real.modify_qp(ib, &attr, IB_QP_STATE, NULL);
	synchronize_rcu();
	dev->real.modify_qp(ib, &attr, IB_QP_STATE, NULL);
}

static int standin_destroy_qp(struct ib_qp *ib, struct ib_udata *udata)
{
	struct standin_device *dev = standin_of(ib->device);
	struct standin_qp *qp = standin_qp(ib);
	int ret;

	might_sleep();
	if (!qp->slots)
		return dev->real.destroy_qp(ib, udata);
	flush_delayed_work(&qp->event_work);
	scoped_guard(spinlock_irqsave, &standin_cq(ib->send_cq)->lock)
		list_del(&qp->node);
	if (dev->real.driver_id == RDMA_DRIVER_RXE)
		standin_await_late_packets(dev, ib);
	ret = dev->real.destroy_qp(ib, udata);
	cancel_delayed_work_sync(&qp->event_work);
	kvfree(qp->slots);
	return ret;
}

static int standin_check_send(struct standin_qp *qp, const struct ib_send_wr *wr)
{
	struct standin_device *dev = standin_of(qp->ib->device);
	u64 opcode = BIT_ULL(wr->opcode);

	if (standin_breaks(dev, qp->tail - qp->head >= qp->depth, "has a full send queue"))
		return -ENOMEM;
	/* Only trying tells this, so on a loopback QP it is no fault. */
	if ((opcode & MASKED) && qp->to_itself && standin_has(dev, STANDIN_CLAIMS_MASKED_ATOMICS))
		return -EINVAL;
	if (standin_breaks(dev, !(opcode & dev->is->opcodes), "refuses this opcode") ||
	    standin_breaks(dev, wr->num_sge > qp->cap.max_send_sge ||
			   ((opcode & READS) && wr->num_sge > qp->ib->device->attrs.max_sge_rd),
			   "takes fewer SGEs") ||
	    standin_breaks(dev, (wr->send_flags & IB_SEND_FENCE) && (opcode & dev->is->unfenced),
			   "ignores a fence on this opcode") ||
	    standin_breaks(dev, wr->opcode == IB_WR_ATOMIC_FETCH_AND_ADD && !qp->to_itself &&
			   standin_has(dev, STANDIN_FADD_ADDS_NOTHING), "loses the addend"))
		return -EINVAL;
	return wr->opcode == IB_WR_REG_MR ? standin_check_reg(dev, reg_wr(wr)) : 0;
}

static union standin_wr standin_copy_wr(const struct ib_send_wr *wr)
{
	union standin_wr copy = { .wr = *wr };

	if (wr->opcode == IB_WR_REG_MR)
		copy.reg = *reg_wr(wr);
	else if (BIT_ULL(wr->opcode) & ATOMICS)
		copy.atomic = *atomic_wr(wr);
	else if (BIT_ULL(wr->opcode) & (READS | STANDIN_OP(RDMA_WRITE)))
		copy.rdma = *rdma_wr(wr);
	copy.wr.next = NULL;
	return copy;
}

static int standin_post_one(struct standin_qp *qp, const struct ib_send_wr *wr)
{
	struct standin_device *dev = standin_of(qp->ib->device);
	union standin_wr copy = standin_copy_wr(wr);
	const struct ib_send_wr *bad;
	int ret;

	copy.wr.wr_id = standin_wr_id(qp, qp->tail);
	/* Later completions have to wait for a READ, so cq.c must learn when that is done. */
	if ((BIT_ULL(wr->opcode) & READS) && dev->real.driver_id == RDMA_DRIVER_SIW)
		copy.wr.send_flags |= IB_SEND_SIGNALED;
	if (wr->opcode == IB_WR_ATOMIC_FETCH_AND_ADD && standin_has(dev, STANDIN_FADD_ADDS_NOTHING))
		copy.atomic.compare_add = 0;
	ret = dev->real.post_send(qp->ib, &copy.wr, &bad);
	if (!ret)
		*standin_slot(qp, qp->tail++) = (struct standin_slot){
			.wr_id = wr->wr_id,
			.signalled = wr->send_flags & IB_SEND_SIGNALED,
			.awaited = copy.wr.send_flags & IB_SEND_SIGNALED,
			.local = BIT_ULL(wr->opcode) & LOCAL,
		};
	return ret;
}

static int standin_post_send(struct ib_qp *ib, const struct ib_send_wr *wr,
			     const struct ib_send_wr **bad)
{
	struct standin_qp *qp = standin_qp(ib);

	if (!qp->slots)
		return standin_of(ib->device)->real.post_send(ib, wr, bad);
	guard(spinlock_irqsave)(&standin_cq(ib->send_cq)->lock);
	for (; wr; wr = wr->next) {
		int ret = standin_check_send(qp, wr) ?: standin_post_one(qp, wr);

		if (ret) {
			*bad = wr;
			return ret;
		}
	}
	return 0;
}

static int standin_post_recv(struct ib_qp *ib, const struct ib_recv_wr *first,
			     const struct ib_recv_wr **bad)
{
	struct standin_device *dev = standin_of(ib->device);
	struct standin_qp *qp = standin_qp(ib);

	for (const struct ib_recv_wr *wr = first; qp->slots && wr; wr = wr->next) {
		if (standin_breaks(dev, wr->num_sge > qp->cap.max_recv_sge, "takes fewer SGEs")) {
			*bad = first;
			return -EINVAL;
		}
	}
	return dev->real.post_recv(ib, first, bad);
}

void standin_wrap_qp(struct ib_device_ops *ops)
{
	ops->size_ib_qp += sizeof(struct standin_qp);
	ops->create_qp = standin_create_qp;
	ops->modify_qp = standin_modify_qp;
	ops->destroy_qp = standin_destroy_qp;
	ops->post_send = standin_post_send;
	ops->post_recv = standin_post_recv;
}
