// SPDX-License-Identifier: GPL-2.0
/*
 * The memory of endpoints and connections, and their teardown.
 *
 * An endpoint is made whole for one attempt to connect, and is freed whole. When it fails,
 * a worker of ours stops new work, drains the QP, frees everything, and only then tells the
 * socket layer. So the socket layer's workqueue, which Linux 6 shares among all paths,
 * waits for a teardown only if the socket layer has dropped the path itself. And no late
 * event of an old QP can drop its successor. The teardown waits for no program or region.
 */
#include <linux/async.h>
#include <linux/kthread.h>
#include <linux/sched/task.h>
#include <linux/wait_bit.h>

#include "ib_cm_priv.h"

#define ANSWER_WAIT		HZ
#define TEARDOWNS_AT_ONCE	64

static void rds_ib_cm_stop_connector(struct rds_ib_cm_ep *cep)
{
	struct task_struct *task = xchg(&cep->connector, NULL);

	if (!task)
		return;
	/* A peer that does not answer within this time is probably not there to be harmed. */
	if (rds_ib_device_has(cep->base.dev, RDS_IB_QUIRK_FRAGILE_LISTENER))
		wait_for_completion_timeout(&cep->answered, ANSWER_WAIT);
	kthread_stop(task);
	put_task_struct(task);
}

/* See that nothing starts new work on the endpoint. */
static void rds_ib_cm_quiesce(struct rds_ib_cm_ep *cep)
{
	wait_for_completion(&cep->launched);
	/* The connector may be blocked while it holds the id's mutex. */
	rds_ib_cm_stop_connector(cep);
	if (cep->cm_id) {
		/* This waits for a running handler. Later ones see the failure and do nothing. */
		rdma_lock_handler(cep->cm_id);
		rdma_unlock_handler(cep->cm_id);
	}
	/* That handler may have started a connector. */
	rds_ib_cm_stop_connector(cep);
	cancel_delayed_work_sync(&cep->deadline);
	rds_ib_tx_close(cep->base.tx);
	rds_ib_rx_close(cep->base.rx);
}

/*
 * A QP in the RESET state takes no packets, and a grace period outlasts the handlers of
 * earlier ones. A packet that raced with the reset would still hold the QP, so a second
 * reset discards it. Only a QP that was established is reset, because a late reply from
 * the peer would have the CM move any other back to RTS.
 */
static void rds_ib_cm_await_late_packets(struct rds_ib_endpoint *ep)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RESET };

	if (ep->was_up)
		ib_modify_qp(ep->qp, &attr, IB_QP_STATE);
	synchronize_rcu();
	if (ep->was_up)
		ib_modify_qp(ep->qp, &attr, IB_QP_STATE);
}

static void rds_ib_cm_destroy_qp(struct rds_ib_cm_ep *cep)
{
	struct rds_ib_endpoint *ep = &cep->base;

	if (ep->was_up && rds_ib_device_has(ep->dev, RDS_IB_QUIRK_CLOSE_BLOCKS_FLUSH))
		rds_ib_fail_qp(ep->qp);
	rdma_disconnect(cep->cm_id);
	/* cxgb4 refuses this after a protocol error. Then only its destruction stops the QP. */
	if (!rds_ib_fail_qp(ep->qp)) {
		rdma_destroy_qp(cep->cm_id);
		rds_ib_tx_drained(ep->tx);
		rds_ib_rx_drained(ep->rx);
		return;
	}
	/* A parked frame may be waiting for work on the send queue, so that is drained first. */
	ib_drain_sq(ep->qp);
	rds_ib_tx_drained(ep->tx);
	ib_drain_rq(ep->qp);
	rds_ib_rx_drained(ep->rx);
	if (rds_ib_device_has(ep->dev, RDS_IB_QUIRK_LATE_PACKETS))
		rds_ib_cm_await_late_packets(ep);
	rdma_destroy_qp(cep->cm_id);
}

/* Free all that the endpoint has on its device. */
static void rds_ib_cm_release(struct rds_ib_cm_ep *cep)
{
	struct rds_ib_endpoint *ep = &cep->base;
	struct rds_ib_device *dev = ep->dev;

	if (ep->qp)
		rds_ib_cm_destroy_qp(cep);
	if (ep->recv_cq && ep->recv_cq != ep->send_cq)
		rds_ib_cq_destroy(ep->recv_cq);
	if (ep->send_cq)
		rds_ib_cq_destroy(ep->send_cq);
	rds_ib_rx_release(ep->rx);
	rds_ib_tx_release(ep->tx);
	if (cep->cm_id)
		rds_ib_destroy_id(cep->cm_id);
	WRITE_ONCE(ep->dev, NULL);
	if (dev)
		rds_ib_device_put(dev);
	rds_ib_endpoint_set_state(ep, RDS_IB_EP_DEAD);
}

static void rds_ib_cm_ep_free(struct rds_ib_cm_ep *cep)
{
	if (cep->base.rx)
		rds_ib_rx_free(cep->base.rx);
	if (cep->base.tx)
		rds_ib_tx_free(cep->base.tx);
	kfree_rcu(cep, rcu);
}

/* Note why the connection's endpoint has ended, and have the socket layer reconnect. */
static void rds_ib_cm_drop_path(struct rds_ib_cm_ep *cep, enum rds_ib_reason reason)
{
	struct rds_ib_conn *ic = cep->base.conn;

	if (cep->base.was_up) {
		WRITE_ONCE(ic->last_drop, reason);
	} else {
		WRITE_ONCE(ic->last_failure, reason);
		rds_ib_monitor_note_failure(rds_ib_cm_conn(ic));
		if (time_after_eq(jiffies, cep->born + HZ))
			rds_ib_path_shorten_backoff(ic->path);
	}
	rds_conn_path_drop(ic->path, false);
}

static void rds_ib_cm_teardown_worker(struct work_struct *work)
{
	struct rds_ib_cm_ep *cep = container_of(work, struct rds_ib_cm_ep, base.stop_work);
	struct rds_ib_endpoint *ep = &cep->base;
	struct rds_ib_conn *ic = ep->conn;
	enum rds_ib_reason reason;
	bool replaced;

	rds_ib_cm_quiesce(cep);
	rds_ib_cm_release(cep);
	if (!ep->was_up)
		rds_ib_cm_note_attempt_over();
	reason = READ_ONCE(cep->key_misused) ? RDS_IB_KEY_MISUSED : atomic_read(&ep->reason);
	trace_rds_ib_conn_drop(ic->id, &ic->peer, rds_ib_reason_name(reason));
	rds_ib_reason_report(reason, &ic->local, &ic->peer, ic->tos);

	mutex_lock(&ic->path->cp_cm_lock);
	/* An attempt that has lost to a crossing request is no longer the connection's. */
	replaced = rds_ib_conn_endpoint_locked(ic) != ep;
	if (!replaced && !cep->awaited)
		rds_ib_cm_drop_path(cep, reason);
	mutex_unlock(&ic->path->cp_cm_lock);
	if (replaced)
		rds_ib_cm_ep_free(cep);
	else
		complete(&cep->stopped);
}

/**
 * rds_ib_cm_ep_alloc - make an endpoint that has no device or QP yet
 * @ic: its connection
 *
 * Once the caller has launched the endpoint, only failing it gets rid of it.
 *
 * Context: Process; may sleep.
 * Return: the endpoint or NULL.
 */
struct rds_ib_cm_ep *rds_ib_cm_ep_alloc(struct rds_ib_conn *ic)
{
	struct rds_ib_cm_ep *cep = kzalloc(sizeof(*cep), GFP_KERNEL);

	if (!cep)
		return NULL;
	cep->base.conn = ic;
	INIT_WORK(&cep->base.stop_work, rds_ib_cm_teardown_worker);
	init_completion(&cep->stopped);
	cep->base.tx = rds_ib_tx_alloc(&cep->base);
	cep->base.rx = rds_ib_rx_alloc(&cep->base);
	if (cep->base.tx && cep->base.rx)
		return cep;
	rds_ib_cm_ep_free(cep);
	return NULL;
}

/**
 * rds_ib_conn_shutdown - the transport's conn_path_shutdown
 * @path: a path that is disconnecting. Its endpoint has usually been torn down already.
 *
 * Context: The path's workqueue; may sleep.
 */
void rds_ib_conn_shutdown(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;
	struct rds_ib_endpoint *ep;

	mutex_lock(&path->cp_cm_lock);
	ep = rds_ib_conn_endpoint_locked(ic);
	if (ep)
		rds_ib_cm_ep(ep)->awaited = true;
	mutex_unlock(&path->cp_cm_lock);
	if (!ep)
		return;

	rds_ib_endpoint_fail(ep, RDS_IB_SHUTDOWN);
	wait_for_completion(&rds_ib_cm_ep(ep)->stopped);
	rds_ib_txq_hide(ic);
	mutex_lock(&path->cp_cm_lock);
	RCU_INIT_POINTER(ic->ep, NULL);
	mutex_unlock(&path->cp_cm_lock);
	rds_ib_cm_ep_free(rds_ib_cm_ep(ep));
}

/* This is the transport's conn_alloc. Context: Atomic. */
int rds_ib_conn_alloc(struct rds_connection *conn, gfp_t gfp)
{
	struct rds_ib_cm_conn *cc = kzalloc(sizeof(*cc), gfp);

	if (!cc)
		return -ENOMEM;
	cc->base.txq = rds_ib_txq_alloc(gfp);
	if (!cc->base.txq || rds_ib_monitor_add(cc, &conn->c_faddr))
		goto free;
	if (!rds_ib_conn_add(&cc->base, conn, GFP_ATOMIC))
		return 0;
	rds_ib_monitor_remove(cc);
free:
	kfree(cc->base.txq);
	kfree(cc);
	return -ENOMEM;
}

/* This is the transport's conn_free, for a connection without an endpoint. Context: Any. */
void rds_ib_conn_free(void *data)
{
	struct rds_ib_cm_conn *cc = rds_ib_cm_conn(data);

	rds_ib_conn_remove(&cc->base);
	rds_ib_monitor_remove(cc);
	kfree(cc->base.txq);
	kfree_rcu(cc, rcu);
}

/*
 * A teardown sleeps, so many go side by side. But each has a thread meanwhile, and making
 * thousands of those would cost more than the waits.
 */
static void rds_ib_cm_fail_all(void)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	unsigned long id;
	u32 count = 0;

	xa_for_each(&rds_ib_conns, id, ic) {
		mutex_lock(&ic->path->cp_cm_lock);
		ep = rds_ib_conn_endpoint_locked(ic);
		if (ep)
			rds_ib_endpoint_fail(ep, RDS_IB_SHUTDOWN);
		mutex_unlock(&ic->path->cp_cm_lock);
		if (ep && !(++count % TEARDOWNS_AT_ONCE))
			flush_workqueue(rds_ib_endpoint_wq);
	}
	flush_workqueue(rds_ib_endpoint_wq);
}

static void rds_ib_conn_destroy(void *data, async_cookie_t unused)
{
	struct rds_ib_conn *ic = data;

	rds_ib_txq_purge(ic);
	rds_conn_destroy(ic->path->cp_conn);
}

/* End and free all connections. Context: Module exit, once no new one or request can come. */
void rds_ib_conns_destroy(void)
{
	static ASYNC_DOMAIN_EXCLUSIVE(destructions);
	struct rds_ib_conn *ic;
	unsigned long id;

	rds_ib_monitor_stop();
	rds_ib_rx_stop_cong_maps();
	rds_ib_cm_fail_all();
	xa_for_each(&rds_ib_conns, id, ic) {
		/* The lock keeps this out of a handler that is bringing the path up. */
		mutex_lock(&ic->path->cp_cm_lock);
		rds_conn_path_drop(ic->path, true);
		mutex_unlock(&ic->path->cp_cm_lock);
	}
	xa_for_each(&rds_ib_conns, id, ic) {
		rds_ib_path_await_shutdown(ic->path);
		/* A message may have been delivered just as the unload began. */
		wait_var_event(&ic->unread, !atomic_read(&ic->unread));
	}
	/* The teardown of a replaced endpoint may still be looking at its connection. */
	flush_workqueue(rds_ib_endpoint_wq);
	/* Each rds_conn_destroy() waits for a grace period, so they go side by side. */
	xa_for_each(&rds_ib_conns, id, ic)
		async_schedule_domain(rds_ib_conn_destroy, ic, &destructions);
	async_synchronize_full_domain(&destructions);
	synchronize_rcu();
	/* A reader may have been preempted on its way out of rds_ib_conn_remove_unread(). */
	synchronize_rcu_tasks();
}
