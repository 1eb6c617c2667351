// SPDX-License-Identifier: GPL-2.0
/*
 * The listeners, and the decision on each connect request.
 *
 * Connections are never freed, so a request is checked before one is made for it. When
 * connects cross, the request of the lower address wins. Stock refuses our request in that
 * case, so to stock we always give way.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <net/ipv6.h>

#include "ib_cm_priv.h"

#define BACKLOG		1024

static struct rds_transport *rds_ib_listen_transport;

static struct rds_ib_listener {
	sa_family_t family;
	u16 port;
	struct rdma_cm_id *id;
} listeners[] = {
	{ AF_INET, RDS_IB_PORT_V4 },
#if IS_ENABLED(CONFIG_IPV6)
	{ AF_INET6, RDS_IB_PORT_V6 },
#endif
};

static enum rds_ib_reason rds_ib_listen_check(struct rdma_cm_id *id,
					      const struct rdma_conn_param *param,
					      struct rds_ib_offer *offer)
{
	bool rnr_retry = rds_ib_device_features(id->device) & RDS_IB_CAP_RNR_RETRY;
	struct in6_addr local = rds_ib_address_ip(&id->route.addr.src_addr);
	struct in6_addr peer = rds_ib_address_ip(&id->route.addr.dst_addr);
	const struct rds_ib_listener *listener = id->context;
	bool ipv6 = listener->family == AF_INET6;

	return rds_ib_offer_read_connect(offer, ipv6, param->private_data,
					 param->private_data_len) ?:
	       rds_ib_offer_check_addresses(offer, ipv6, &peer, &local) ?:
	       rds_ib_offer_check_format(offer, rnr_retry) ?:
	       (rds_ib_cm_may_accept(offer) ? RDS_IB_OK : RDS_IB_TOO_MANY);
}

static struct rds_connection *rds_ib_listen_find_conn(struct rdma_cm_id *id,
						      const struct rds_ib_offer *offer)
{
	bool link_local = (ipv6_addr_type(&offer->to) | ipv6_addr_type(&offer->from)) &
			  IPV6_ADDR_LINKLOCAL;

	return rds_conn_create(&init_net, &offer->to, &offer->from, rds_ib_listen_transport,
			       offer->tos, GFP_KERNEL,
			       link_local ? id->route.addr.dev_addr.bound_dev_if : 0);
}

/*
 * A request has come although the connection is up, or although we are accepting another.
 * It is refused. If the peer has really lost the old QP, it asks again.
 */
static enum rds_ib_reason rds_ib_listen_refuse_extra(struct rds_ib_endpoint *ep)
{
	struct rds_ib_cm_ep *cep = rds_ib_cm_ep(ep);

	/*
	 * The first such request may be one that crossed ours, and that the peer has given
	 * up since. Only a second one is taken as proof against an established endpoint.
	 */
	if (ep->was_up && !cep->doubted) {
		cep->doubted = true;
	} else {
		rds_ib_count(listen_closed_stale);
		rds_ib_endpoint_fail(ep, RDS_IB_STALE);
	}
	return RDS_IB_STALE;
}

/* Clear the way for a request, and leave the path connecting; or return why not. */
static enum rds_ib_reason rds_ib_listen_make_way(struct rds_ib_conn *ic,
						 const struct rds_ib_offer *offer)
{
	int state = rds_ib_path_transition(ic->path, RDS_CONN_DOWN, RDS_CONN_CONNECTING);
	struct rds_ib_endpoint *ep = rds_ib_conn_endpoint_locked(ic);

	rds_ib_cm_note_request(ic);
	if (state != RDS_CONN_DOWN && state != RDS_CONN_CONNECTING && state != RDS_CONN_UP)
		return RDS_IB_DISCONNECTED;
	if (!ep)
		return RDS_IB_OK;
	if (state == RDS_CONN_UP || ep->passive)
		return rds_ib_listen_refuse_extra(ep);
	/* Our attempt has failed while taking the peer's accept, and may still deliver. */
	if (rds_ib_rx_has_opened(ep->rx))
		return RDS_IB_DISCONNECTED;

	rds_ib_count(connect_raced);
	if (offer->fast && !rds_ib_endpoint_failed(ep) && rds_addr_cmp(&ic->local, &ic->peer) < 0)
		return RDS_IB_RACED;
	rds_ib_endpoint_fail(ep, RDS_IB_RACED);
	return RDS_IB_OK;
}

static enum rds_ib_reason rds_ib_listen_admit(struct rdma_cm_id *id,
					      const struct rdma_conn_param *param,
					      const struct rds_ib_offer *offer)
{
	struct rds_connection *conn = rds_ib_listen_find_conn(id, offer);
	struct rds_ib_cm_ep *cep = NULL;
	enum rds_ib_reason reason;

	if (IS_ERR(conn))
		return PTR_ERR(conn) == -ENETDOWN ? RDS_IB_SHUTDOWN : RDS_IB_NO_RESOURCES;
	mutex_lock(&conn->c_path->cp_cm_lock);
	reason = rds_ib_listen_make_way(rds_ib_conn_of(conn), offer);
	if (!reason)
		cep = rds_ib_cm_new_attempt(rds_ib_conn_of(conn), true);
	mutex_unlock(&conn->c_path->cp_cm_lock);
	if (!cep)
		return reason ?: RDS_IB_NO_RESOURCES;
	rds_ib_cm_accept(cep, id, offer, param);
	return RDS_IB_OK;
}

static void rds_ib_listen_refuse(struct rdma_cm_id *id, enum rds_ib_reason reason, u8 tos)
{
	struct in6_addr local = rds_ib_address_ip(&id->route.addr.src_addr);
	struct in6_addr peer = rds_ib_address_ip(&id->route.addr.dst_addr);

	trace_rds_ib_conn_refuse(0, &peer, rds_ib_reason_name(reason));
	rds_ib_count(connect_refused);
	rds_ib_reason_report(reason, &local, &peer, tos);
	rds_ib_cm_reject(id);
}

static int rds_ib_listen_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rds_ib_offer offer = {};
	enum rds_ib_reason reason;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	rds_ib_cm_note_activity();
	reason = rds_ib_listen_check(id, &event->param.conn, &offer) ?:
		 rds_ib_listen_admit(id, &event->param.conn, &offer);
	if (!reason)
		return 0;
	rds_ib_listen_refuse(id, reason, offer.tos);
	/* This makes the CM destroy the request's id. */
	return -ECONNREFUSED;
}

static int rds_ib_listen_bind_one(struct rds_ib_listener *listener)
{
	struct sockaddr_in6 any = { .sin6_family = listener->family };
	struct rdma_cm_id *id;

	id = rdma_create_id(&init_net, rds_ib_listen_event, listener, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	listener->id = id;
	/* The port has the same place in both families. */
	any.sin6_port = htons(listener->port);
	return rdma_set_afonly(id, 1) ?: rdma_bind_addr(id, (struct sockaddr *)&any);
}

/**
 * rds_ib_listen_bind - claim RDS's ports
 *
 * This comes first of all, since it is what finds another RDMA transport: the
 * socket layer of Linux 6 would BUG on a second one.
 *
 * Context: Module init.
 * Return: 0 or an errno. rds_ib_listen_stop() undoes it either way.
 */
int rds_ib_listen_bind(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(listeners); i++) {
		int ret = rds_ib_listen_bind_one(&listeners[i]);

		if (ret == -EADDRINUSE || ret == -EADDRNOTAVAIL)
			pr_err("RDMA port %u is taken: is another RDS/RDMA transport loaded?\n",
			       listeners[i].port);
		if (ret)
			return ret;
	}
	return 0;
}

/* Start taking requests, whose connections get @transport. Context: Module init. */
int rds_ib_listen_start(struct rds_transport *transport)
{
	rds_ib_listen_transport = transport;
	for (size_t i = 0; i < ARRAY_SIZE(listeners); i++) {
		int ret = rdma_listen(listeners[i].id, BACKLOG);

		if (!ret)
			continue;
		/* On iWARP the IPv6 port is a TCP port, and rds_tcp has the same one. */
		pr_err("cannot listen on port %u: %pe\n", listeners[i].port, ERR_PTR(ret));
		if (listeners[i].family == AF_INET || ret == -ENOMEM)
			return ret;
	}
	return 0;
}

/* Take no more requests; none is being handled on return. Context: Process; sleeps. */
void rds_ib_listen_stop(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(listeners); i++) {
		if (listeners[i].id)
			rdma_destroy_id(listeners[i].id);
		listeners[i].id = NULL;
	}
}
