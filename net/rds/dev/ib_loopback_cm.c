// SPDX-License-Identifier: GPL-2.0
/*
 * Two QPs of one device, connected to each other through the CM.
 *
 * An iWARP QP works only over a TCP connection. So this listens on a free port
 * of one of the device's addresses, for as long as it takes to connect to it.
 */
#include <net/ipv6.h>

#include "ib_dev_priv.h"

#define STEP_TIMEOUT_MS		5000

static int rds_ib_loopback_create_qp(struct rds_ib_loopback_cm *cm, struct rdma_cm_id *id)
{
	/* The provider writes back what it has granted, so it gets a copy. */
	struct ib_qp_init_attr attr = cm->attr;

	return rdma_create_qp(id, cm->pd, &attr);
}

static int rds_ib_loopback_active_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rds_ib_loopback_cm *cm = id->context;

	cm->event = event->event;
	complete(&cm->event_came);
	return 0;
}

static int rds_ib_loopback_passive_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rdma_conn_param param = { .responder_resources = 1, .initiator_depth = 1 };
	struct rds_ib_loopback_cm *cm = id->context;
	struct in6_addr own, from;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	/* The listener can be reached from outside for a moment. */
	own = rds_ib_address_ip(&id->route.addr.src_addr);
	from = rds_ib_address_ip(&id->route.addr.dst_addr);
	if (cm->passive || !ipv6_addr_equal(&own, &from))
		return -ECONNREFUSED;

	cm->passive = id;
	if (rds_ib_loopback_create_qp(cm, id) || rdma_accept(id, &param))
		rdma_reject(id, NULL, 0, 0);
	return 0;
}

static int rds_ib_loopback_await(struct rds_ib_loopback_cm *cm, enum rdma_cm_event_type expected)
{
	if (!wait_for_completion_timeout(&cm->event_came, msecs_to_jiffies(STEP_TIMEOUT_MS)))
		return -ETIMEDOUT;
	return cm->event == expected ? 0 : -ENETUNREACH;
}

/* Two devices can share an address, and only the one that is held cannot go meanwhile. */
static int rds_ib_loopback_resolve_route(struct rds_ib_loopback_cm *cm, struct rdma_cm_id *id)
{
	return id->device == cm->pd->device ? rdma_resolve_route(id, STEP_TIMEOUT_MS) : -ENODEV;
}

static int rds_ib_loopback_connect(struct rds_ib_loopback_cm *cm, struct sockaddr *from,
				   struct sockaddr *to)
{
	struct rdma_conn_param param = { .responder_resources = 1, .initiator_depth = 1 };
	struct rdma_cm_id *id;

	id = rdma_create_id(&init_net, rds_ib_loopback_active_event, cm, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	cm->active = id;
	return rdma_resolve_addr(id, from, to, STEP_TIMEOUT_MS) ?:
	       rds_ib_loopback_await(cm, RDMA_CM_EVENT_ADDR_RESOLVED) ?:
	       rds_ib_loopback_resolve_route(cm, id) ?:
	       rds_ib_loopback_await(cm, RDMA_CM_EVENT_ROUTE_RESOLVED) ?:
	       rds_ib_loopback_create_qp(cm, id) ?:
	       rdma_connect(id, &param) ?:
	       rds_ib_loopback_await(cm, RDMA_CM_EVENT_ESTABLISHED);
}

static int rds_ib_loopback_listen_and_connect(struct rds_ib_loopback_cm *cm)
{
	struct sockaddr *own = (struct sockaddr *)&cm->own;
	struct rdma_cm_id *listener;
	int ret;

	listener = rdma_create_id(&init_net, rds_ib_loopback_passive_event, cm, RDMA_PS_TCP,
				  IB_QPT_RC);
	if (IS_ERR(listener))
		return PTR_ERR(listener);
	ret = rdma_bind_addr(listener, own) ?:
	      rdma_listen(listener, 1) ?:
	      rds_ib_loopback_connect(cm, own, (struct sockaddr *)&listener->route.addr.src_addr);
	/* This waits for the handler, so cm->passive stands still afterwards. */
	rdma_destroy_id(listener);
	return ret;
}

static void rds_ib_loopback_cm_worker(struct work_struct *work)
{
	struct rds_ib_loopback_cm *cm = container_of(work, struct rds_ib_loopback_cm, work);

	cm->result = rds_ib_loopback_listen_and_connect(cm);
}

/**
 * rds_ib_loopback_cm_connect - make two QPs and connect them
 * @cm: zeroed
 * @pd: their protection domain
 * @attr: their attributes
 * @addr: an address of the domain's device
 *
 * A worker does it, because providers make their sockets in the caller's network namespace.
 * The caller may be in another one, or be exiting and have none.
 *
 * Context: Process; sleeps. Not in a CM handler.
 * Return: 0 or an errno. Either way rds_ib_loopback_cm_close() undoes it.
 */
int rds_ib_loopback_cm_connect(struct rds_ib_loopback_cm *cm, struct ib_pd *pd,
			       const struct ib_qp_init_attr *attr,
			       const struct rds_ib_address *addr)
{
	cm->pd = pd;
	cm->attr = *attr;
	rds_ib_address_to_sockaddr(addr, 0, &cm->own);
	init_completion(&cm->event_came);
	INIT_WORK(&cm->work, rds_ib_loopback_cm_worker);
	queue_work(system_long_wq, &cm->work);
	flush_work(&cm->work);
	return cm->result;
}

static void rds_ib_loopback_destroy_id(struct rdma_cm_id *id)
{
	if (!id)
		return;
	if (id->qp)
		rdma_destroy_qp(id);
	rds_ib_destroy_id(id);
}

/**
 * rds_ib_loopback_cm_close - destroy both QPs and their ids
 * @cm: connected, half connected or zeroed. The caller has drained what it posted.
 *
 * Context: Process; sleeps. Not in a CM handler.
 */
void rds_ib_loopback_cm_close(struct rds_ib_loopback_cm *cm)
{
	rds_ib_loopback_destroy_id(cm->active);
	rds_ib_loopback_destroy_id(cm->passive);
}
