// SPDX-License-Identifier: GPL-2.0
/*
 * An endpoint is made whole for one attempt to connect, and freed whole.
 *
 * There is one way down. Whoever sees a fault calls rds_ib_endpoint_fail(). A
 * worker of ours then stops new work, drains the QP, frees everything, and only
 * then tells the socket layer. So the socket layer's workqueue, which older
 * kernels share among all paths, waits for nothing, and no late event of an old
 * QP can drop its successor. The stop waits for no application and no region.
 */
#include <linux/kthread.h>
#include <linux/sched/task.h>

#include "ib_endpoint.h"
#include "ib_resume.h"
#include "ib_trace.h"

#define ANSWER_WAIT	HZ

struct workqueue_struct *rds_ib_endpoint_wq;
atomic_t rds_ib_attempts;

static void stop_worker(struct work_struct *work);

/**
 * rds_ib_endpoint_alloc - make an endpoint that has no device or QP yet
 * @ic: its connection
 *
 * The caller sets up @deadline, makes it the connection's endpoint
 * and completes @launched. From then on only failing it gets rid of it.
 *
 * Context: Process; may sleep.
 * Return: the endpoint or NULL.
 */
struct rds_ib_endpoint *rds_ib_endpoint_alloc(struct rds_ib_conn *ic)
{
	struct rds_ib_endpoint *ep = kzalloc(sizeof(*ep), GFP_KERNEL);

	if (!ep)
		return NULL;
	atomic_inc(&rds_ib_attempts);
	ep->conn = ic;
	ep->born = jiffies;
	init_completion(&ep->answered);
	init_completion(&ep->launched);
	INIT_WORK(&ep->stop_work, stop_worker);
	init_completion(&ep->stopped);
	rds_ib_send_init(ep);
	rds_ib_recv_init(ep);
	return ep;
}

static void on_qp_event(struct ib_event *event, void *context)
{
	struct rds_ib_endpoint *ep = context;

	switch (event->event) {
	case IB_EVENT_QP_ACCESS_ERR:
		/*
		 * A software device raises this before it sends its refusal, and a stop could
		 * cut that off: the peer would not learn which operation was refused. The QP
		 * fails by itself, and the flush or the peer's hang-up starts the stop. On an
		 * adapter no completion need follow.
		 */
		if (ib_uses_virt_dma(event->device) && !rds_ib_endpoint_failed(ep))
			WRITE_ONCE(ep->key_misused, true);
		else
			rds_ib_endpoint_fail(ep, RDS_IB_KEY_MISUSED);
		break;
	case IB_EVENT_QP_FATAL:
	case IB_EVENT_QP_REQ_ERR:
		rds_ib_endpoint_fail(ep, RDS_IB_DEVICE_ERROR);
		break;
	default:
		break;
	}
}

/**
 * rds_ib_endpoint_attach - have an endpoint use the device of its CM id, until it has stopped
 * @ep: the endpoint
 *
 * The device's removal then fails the endpoint and waits for its stop. So the id
 * is gone before the CM, an earlier client of the RDMA core, learns of the removal.
 *
 * Context: Under that id's mutex.
 * Return: false if the device is being removed. The caller must then fail the endpoint.
 */
bool rds_ib_endpoint_attach(struct rds_ib_endpoint *ep)
{
	struct rds_ib_device *dev = rds_ib_device_enter_by_ib(ep->cm_id->device);

	WRITE_ONCE(ep->dev, dev);
	/* Pairs with rds_ib_device_retire(). */
	smp_mb();
	return dev && !READ_ONCE(dev->removing);
}

/**
 * rds_ib_endpoint_build - give an endpoint its queues and QP
 * @ep: the endpoint, which is attached to its device
 *
 * Context: Process, under its id's mutex; may sleep.
 * Return: RDS_IB_OK, or what the caller must fail the endpoint with.
 */
enum rds_ib_reason rds_ib_endpoint_build(struct rds_ib_endpoint *ep)
{
	struct ib_qp_init_attr attr = {
		.event_handler = on_qp_event,
		.qp_context = ep,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};

	if (rds_ib_send_alloc(ep) || rds_ib_recv_alloc(ep, &attr.cap))
		return RDS_IB_NO_RESOURCES;
	attr.send_cq = ep->tx.sq.cq.cq;
	attr.recv_cq = ep->rx.rq.cq.cq;
	attr.cap.max_send_wr = ep->tx.sq.ring.limit + 1;
	attr.cap.max_send_sge = ep->tx.sq.max_sge;
	return rdma_create_qp(ep->cm_id, ep->dev->pd, &attr) ? RDS_IB_NO_RESOURCES : RDS_IB_OK;
}

/**
 * rds_ib_endpoint_fail - have an endpoint stop, and its connection reconnect
 * @ep: the endpoint, which may have failed before
 * @reason: why. The first cause stands, but replaces a mere consequence.
 *
 * Context: Any.
 */
void rds_ib_endpoint_fail(struct rds_ib_endpoint *ep, enum rds_ib_reason reason)
{
	int old = atomic_cmpxchg(&ep->reason, RDS_IB_OK, reason);

	if (old == RDS_IB_OK) {
		wake_up(&ep->tx.released);
		queue_work(rds_ib_endpoint_wq, &ep->stop_work);
	} else if (old <= RDS_IB_LAST_CONSEQUENCE && reason > RDS_IB_LAST_CONSEQUENCE) {
		atomic_cmpxchg(&ep->reason, old, reason);
	}
}

/* Fail every endpoint on a retired device. Context: Any. */
void rds_ib_endpoints_fail_on(struct rds_ib_device *dev)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;

	rcu_read_lock();
	rds_ib_for_each_conn_rcu(ic) {
		ep = rcu_dereference(ic->ep);
		if (ep && READ_ONCE(ep->dev) == dev)
			rds_ib_endpoint_fail(ep, RDS_IB_DEVICE_REMOVED);
	}
	rcu_read_unlock();
}

static void stop_dialer(struct rds_ib_endpoint *ep)
{
	struct task_struct *dialer = xchg(&ep->dialer, NULL);

	if (!dialer)
		return;
	/* Soft-iWARP closes its listener if a connection ends before it was accepted. */
	if (ep->dev->iwarp)
		wait_for_completion_timeout(&ep->answered, ANSWER_WAIT);
	kthread_stop(dialer);
	put_task_struct(dialer);
}

static void quiesce(struct rds_ib_endpoint *ep)
{
	wait_for_completion(&ep->launched);
	/* It may be blocked, with the handlers locked out. */
	stop_dialer(ep);
	if (ep->cm_id) {
		/* Wait for a running handler. Later ones see the failure and do nothing. */
		rdma_lock_handler(ep->cm_id);
		rdma_unlock_handler(ep->cm_id);
	}
	/* That handler may have started one. */
	stop_dialer(ep);
	cancel_delayed_work_sync(&ep->deadline);
	rds_ib_send_close(ep);
	rds_ib_recv_close(ep);
}

/*
 * Not one that never came up: a late answer would have the CM revive it. An iWARP
 * QP has no way back from its error state, and loses its TCP socket instead.
 */
static void reset_qp(struct rds_ib_endpoint *ep)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RESET };

	if (ep->facts.established && !ep->dev->iwarp)
		ib_modify_qp(ep->cm_id->qp, &attr, IB_QP_STATE);
}

static void destroy_qp(struct rds_ib_endpoint *ep)
{
	if (atomic_read(&ep->reason) == RDS_IB_DISCONNECTED)
		rds_ib_send_await_refusal(ep);
	rdma_disconnect(ep->cm_id);
	/* In this order: a delivery may be waiting for a registration on the send queue. */
	rds_ib_send_drain(ep);
	ib_drain_rq(ep->cm_id->qp);
	/*
	 * A software device takes packets for a failed QP, and their handlers can
	 * outlive its destruction. A reset QP takes none, and the grace period, which
	 * rds_ib_cq_close() needs too, outlasts the handlers. A packet that raced with
	 * the reset would still hold the QP, so a second reset discards it.
	 */
	reset_qp(ep);
	synchronize_rcu();
	reset_qp(ep);
	rdma_destroy_qp(ep->cm_id);
}

static void release(struct rds_ib_endpoint *ep)
{
	struct rds_ib_device *dev = ep->dev;

	if (ep->cm_id && ep->cm_id->qp)
		destroy_qp(ep);
	rds_ib_recv_free(ep);
	rds_ib_send_free(ep);
	if (ep->cm_id)
		rds_ib_destroy_id(ep->cm_id);
	ep->cm_id = NULL;
	WRITE_ONCE(ep->dev, NULL);
	if (dev)
		rds_ib_device_leave(dev);
}

static void note_failure(struct rds_ib_endpoint *ep, enum rds_ib_reason reason)
{
	struct rds_ib_conn *ic = ep->conn;

	WRITE_ONCE(ic->last_failure, reason);
	if (!ic->failures++)
		WRITE_ONCE(ic->failing_since, jiffies);
	/* An attempt that took this long was pause enough. */
	if (time_after_eq(jiffies, ep->born + HZ))
		ic->path->cp_reconnect_jiffies = HZ / 20;
}

static void stop_worker(struct work_struct *work)
{
	struct rds_ib_endpoint *ep = container_of(work, struct rds_ib_endpoint, stop_work);
	struct rds_ib_conn *ic = ep->conn;
	enum rds_ib_reason reason;
	bool replaced;

	quiesce(ep);
	release(ep);
	if (!ep->facts.established)
		atomic_dec(&rds_ib_attempts);
	reason = READ_ONCE(ep->key_misused) ? RDS_IB_KEY_MISUSED : atomic_read(&ep->reason);
	trace_rds_ib_conn_drop(ic->id, &ic->peer, reason);
	rds_ib_reason_report(reason, &ic->local, &ic->peer, ic->tos);

	mutex_lock(&ic->path->cp_cm_lock);
	replaced = rds_ib_endpoint_locked(ic) != ep;
	if (!replaced && !ep->awaited) {
		if (ep->facts.established)
			WRITE_ONCE(ic->last_drop, reason);
		else
			note_failure(ep, reason);
		rds_conn_path_drop(ic->path, false);
	}
	mutex_unlock(&ic->path->cp_cm_lock);
	if (replaced)
		kfree_rcu(ep, rcu);
	else
		complete(&ep->stopped);
}

/**
 * rds_ib_endpoint_shutdown - the transport's conn_path_shutdown
 * @path: a path that is disconnecting. Except at unload, its endpoint has stopped.
 *
 * Context: The path's workqueue; may sleep.
 */
void rds_ib_endpoint_shutdown(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;
	struct rds_ib_endpoint *ep;

	mutex_lock(&path->cp_cm_lock);
	ep = rds_ib_endpoint_locked(ic);
	if (ep)
		ep->awaited = true;
	mutex_unlock(&path->cp_cm_lock);
	if (!ep)
		return;

	rds_ib_endpoint_fail(ep, RDS_IB_SHUTDOWN);
	wait_for_completion(&ep->stopped);
	rds_ib_suspend_hide(ic);
	mutex_lock(&path->cp_cm_lock);
	RCU_INIT_POINTER(ic->ep, NULL);
	mutex_unlock(&path->cp_cm_lock);
	kfree_rcu(ep, rcu);
}
