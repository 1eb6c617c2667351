// SPDX-License-Identifier: GPL-2.0
/*
 * The state of an endpoint, and its failure.
 *
 * There is one way down. Whoever sees a fault, in any layer and any context, calls
 * rds_ib_endpoint_fail() with a reason. That queues the teardown of cm/ib_teardown.c.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "ib_conn.h"

#define REASON_TEXTS(id, name, advice)	[RDS_IB_##id] = { name, advice },

static const struct {
	const char *name;
	const char *advice;
} rds_ib_reasons[] = { RDS_IB_REASONS(REASON_TEXTS) };

struct workqueue_struct *rds_ib_endpoint_wq;

/* Context: Module init. Return: 0 or -ENOMEM. */
int rds_ib_endpoints_init(void)
{
	rds_ib_endpoint_wq = alloc_workqueue(KBUILD_MODNAME "_ep", WQ_UNBOUND, WQ_MAX_ACTIVE);
	return rds_ib_endpoint_wq ? 0 : -ENOMEM;
}

/* Context: Module exit, when no endpoint is left. */
void rds_ib_endpoints_exit(void)
{
	destroy_workqueue(rds_ib_endpoint_wq);
}

/**
 * rds_ib_endpoint_set_state - move an endpoint on
 * @ep: the endpoint
 * @state: its new state
 *
 * Context: Any.
 * Return: false if the endpoint has reached that state or a later one already.
 */
bool rds_ib_endpoint_set_state(struct rds_ib_endpoint *ep, enum rds_ib_endpoint_state state)
{
	static const char *const names[] = {
		[RDS_IB_EP_CONNECTING] = "connecting",
		[RDS_IB_EP_ESTABLISHED] = "established",
		[RDS_IB_EP_STOPPING] = "stopping",
		[RDS_IB_EP_DEAD] = "dead",
	};
	int old = atomic_read(&ep->state);

	do {
		if (old >= state)
			return false;
	} while (!atomic_try_cmpxchg(&ep->state, &old, state));
	trace_rds_ib_endpoint_state(ep->conn->id, names[state]);
	return true;
}

/**
 * rds_ib_endpoint_attach - make an endpoint a user of its CM id's device
 * @ep: the endpoint
 * @ib: the device
 *
 * The device's removal then fails the endpoint and waits for its teardown. So the id is
 * gone before the CM, which is an earlier client of the RDMA core, learns of the removal.
 *
 * Context: Under that id's mutex.
 * Return: false if the device is being removed. The caller must then fail the endpoint.
 */
bool rds_ib_endpoint_attach(struct rds_ib_endpoint *ep, struct ib_device *ib)
{
	struct rds_ib_device *dev = rds_ib_device_get_by_ib(ib);

	WRITE_ONCE(ep->dev, dev);
	/* Pairs with rds_ib_device_remove(). */
	smp_mb();
	return dev && !rds_ib_device_is_dying(dev);
}

/**
 * rds_ib_endpoint_fail - have an endpoint torn down, and its connection reconnected
 * @ep: the endpoint, which may have failed before
 * @reason: why. The first cause stands, but it replaces a mere consequence.
 *
 * Context: Any.
 */
void rds_ib_endpoint_fail(struct rds_ib_endpoint *ep, enum rds_ib_reason reason)
{
	int old = atomic_cmpxchg(&ep->reason, RDS_IB_OK, reason);

	if (old != RDS_IB_OK && old <= RDS_IB_LAST_CONSEQUENCE && reason > RDS_IB_LAST_CONSEQUENCE)
		atomic_cmpxchg(&ep->reason, old, reason);
	if (rds_ib_endpoint_set_state(ep, RDS_IB_EP_STOPPING))
		queue_work(rds_ib_endpoint_wq, &ep->stop_work);
}

/* Fail every endpoint on a device that is being removed. Context: Any. */
void rds_ib_endpoints_fail_on(struct rds_ib_device *dev)
{
	struct rds_ib_endpoint *ep;
	struct rds_ib_conn *ic;
	unsigned long id;

	rcu_read_lock();
	xa_for_each(&rds_ib_conns, id, ic) {
		ep = rcu_dereference(ic->ep);
		if (ep && READ_ONCE(ep->dev) == dev)
			rds_ib_endpoint_fail(ep, RDS_IB_DEVICE_REMOVED);
	}
	rcu_read_unlock();
}

/* Return the name that a reason has in traces and debugfs. Context: Any. */
const char *rds_ib_reason_name(enum rds_ib_reason reason)
{
	return rds_ib_reasons[reason].name;
}

/* Return what a failed completion means. Context: Any. */
enum rds_ib_reason rds_ib_reason_of(enum ib_wc_status status)
{
	switch (status) {
	case IB_WC_WR_FLUSH_ERR:
		return RDS_IB_FLUSHED;
	case IB_WC_RETRY_EXC_ERR:
	case IB_WC_RNR_RETRY_EXC_ERR:
		return RDS_IB_PEER_SILENT;
	case IB_WC_REM_ACCESS_ERR:
		return RDS_IB_KEY_REFUSED;
	default:
		return RDS_IB_DEVICE_ERROR;
	}
}

/* Count a drop or a refusal, and log it if an administrator can act on it. Context: Any. */
void rds_ib_reason_report(enum rds_ib_reason reason, const struct in6_addr *local,
			  const struct in6_addr *peer, unsigned int tos)
{
	if (reason >= RDS_IB_FIRST_VIOLATION)
		rds_ib_count(protocol_errors);
	else if (reason == RDS_IB_KEY_REFUSED || reason == RDS_IB_KEY_MISUSED)
		rds_ib_count(key_errors);
	if (rds_ib_reasons[reason].advice)
		pr_warn_ratelimited("%pI6c to %pI6c tos %u: %s (%s)\n", local, peer, tos,
				    rds_ib_reasons[reason].advice, rds_ib_reasons[reason].name);
}
