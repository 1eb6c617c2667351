// SPDX-License-Identifier: GPL-2.0
/*
 * One attempt to connect, active or passive, from its start until the path is up.
 *
 * The format is agreed afresh each time, since the peer may have changed modules. Every
 * attempt has a deadline, because the CM's own retries take many seconds and would keep
 * a connection down long after its link is back.
 *
 * The CM's handlers never destroy their id. They fail the endpoint, whose teardown does.
 */
#include <linux/kthread.h>
#include <linux/sched/task.h>
#include <net/ipv6.h>
#include <rdma/ib_cm.h>

#include "ib_cm_priv.h"

/* The kernel asks for a neighbour three times in 3 s, and then not again until this runs out. */
#define ADDRESS_TIMEOUT_MS	3100
#define ROUTE_TIMEOUT_MS	5000
#define DEADLINE		HZ
/* TCP tries again at whole seconds, so this falls between two of its tries. */
#define TCP_DEADLINE		(9 * HZ / 2)
#define LONGEST_ATTEMPT		(60 * HZ)
#define MOST_DOUBLINGS		4U
#define STORM_ATTEMPTS		16
#define RETRY_FOR_EVER		7U

/* These connections were made for a peer's request, and count towards max_connections. */
static atomic_t rds_ib_accepted_conns;

/*
 * When many connections come up at once, each handshake is slow, and starting it again would
 * add to the load. This is the evidence of such a storm. Races on it only blur the picture.
 */
static struct {
	atomic_t attempts;		/* endpoints that have neither come up nor been torn down */
	unsigned long last_activity;	/* when any peer last asked, accepted or refused */
	unsigned long last_success;
	unsigned long patience;		/* for how long after that another can be expected */
} rds_ib_storm;

/* Note that some peer's CM is at work. Context: Any. */
void rds_ib_cm_note_activity(void)
{
	WRITE_ONCE(rds_ib_storm.last_activity, jiffies);
}

/* Note that an endpoint has come up, or has been torn down without. Context: Any. */
void rds_ib_cm_note_attempt_over(void)
{
	atomic_dec(&rds_ib_storm.attempts);
}

/* A handshake that was slow shows that the next may be as slow. */
static void rds_ib_storm_note_success(const struct rds_ib_cm_ep *cep)
{
	unsigned long now = jiffies, old = READ_ONCE(rds_ib_storm.patience);
	unsigned long left = old - min(old, now - READ_ONCE(rds_ib_storm.last_success));

	WRITE_ONCE(rds_ib_storm.patience, max3(left, now - cep->built_at, DEADLINE / 2UL));
	WRITE_ONCE(rds_ib_storm.last_success, now);
	rds_ib_cm_note_activity();
	rds_ib_cm_note_attempt_over();
}

/*
 * Successes alone do not show a storm, because in a bad one no attempt meets its deadline.
 * The more attempts share the CPUs, the longer a live peer can seem silent.
 */
static bool rds_ib_storm_is_on(void)
{
	unsigned long span = (atomic_read(&rds_ib_storm.attempts) - 1) / STORM_ATTEMPTS * DEADLINE;

	return rds_ib_is_within(READ_ONCE(rds_ib_storm.last_success),
				READ_ONCE(rds_ib_storm.patience)) ||
	       (span && rds_ib_is_within(READ_ONCE(rds_ib_storm.last_activity), span));
}

/* Tell whether a peer may connect. At the limit it must need no new connection. Context: Any. */
bool rds_ib_cm_may_accept(const struct rds_ib_offer *offer)
{
	struct rds_ib_conn *ic;
	bool known = false;
	unsigned long id;

	if (atomic_read(&rds_ib_accepted_conns) < READ_ONCE(rds_ib_config.max_connections))
		return true;
	rcu_read_lock();
	xa_for_each(&rds_ib_conns, id, ic)
		known |= ic->tos == offer->tos && ipv6_addr_equal(&ic->peer, &offer->from) &&
			 ipv6_addr_equal(&ic->local, &offer->to);
	rcu_read_unlock();
	return known;
}

/* Note that the peer has asked to connect. Context: cp_cm_lock is held. */
void rds_ib_cm_note_request(struct rds_ib_conn *ic)
{
	rds_ib_cm_conn(ic)->requested = true;
}

/* A peer whose requests arrive is slow and not gone, so the next attempt gets more time. */
static void rds_ib_cm_adapt_deadline(struct rds_ib_cm_conn *cc)
{
	if (cc->requested)
		WRITE_ONCE(cc->doublings, min(cc->doublings + 1, MOST_DOUBLINGS));
	else if (cc->doublings)
		WRITE_ONCE(cc->doublings, cc->doublings - 1);
	cc->requested = false;
}

static void rds_ib_cm_note_up(struct rds_ib_cm_ep *cep)
{
	const struct sa_path_rec *route = cep->cm_id->route.path_rec;
	struct rds_ib_endpoint *ep = &cep->base;
	struct rds_ib_conn *ic = ep->conn;

	rdma_read_gids(cep->cm_id, &ep->info.local_gid, &ep->info.peer_gid);
	ep->info.qp_num = ep->qp->qp_num;
	ep->info.send_vector = ep->send_cq->vector;
	ep->info.recv_vector = ep->recv_cq->vector;
	ep->info.service_level = route ? route->sl : 0;
	rds_ib_monitor_note_up(cep);
	WRITE_ONCE(ep->was_up, true);
	rds_ib_cm_conn(ic)->requested = false;
	WRITE_ONCE(rds_ib_cm_conn(ic)->doublings, 0);
	rds_ib_storm_note_success(cep);
	if (ep->fast_version)
		rds_ib_count(connect_fast);
	else
		rds_ib_count(connect_stock);
	trace_rds_ib_conn_up(ic->id, &ic->peer, ic->tos, ep->passive, ep->info.qp_num,
			     ep->fast_version);
}

static bool rds_ib_cm_may_come_up(const struct rds_ib_endpoint *ep)
{
	return !rds_ib_endpoint_failed(ep) &&
	       rds_ib_path_state(ep->conn->path) == RDS_CONN_CONNECTING;
}

/* cp_cm_lock keeps the listener from replacing an endpoint that has begun to receive. */
static void rds_ib_cm_come_up(struct rds_ib_cm_ep *cep)
{
	struct rds_ib_endpoint *ep = &cep->base;

	lockdep_assert_held(&ep->conn->path->cp_cm_lock);
	/* If it has failed meanwhile, it is torn down like any endpoint that was up. */
	rds_ib_endpoint_set_state(ep, RDS_IB_EP_ESTABLISHED);
	rds_ib_cm_note_up(cep);
	rds_ib_tx_open(ep->tx, cep->peer_chunks);
	rds_connect_path_complete(ep->conn->path, RDS_CONN_CONNECTING);
}

static void rds_ib_cm_miss_deadline(struct rds_ib_cm_ep *cep)
{
	struct rds_ib_endpoint *ep = &cep->base;

	if (ep->passive && READ_ONCE(ep->frames) && rds_ib_cm_may_come_up(ep)) {
		/*
		 * A frame has come, so the peer is up and its RTU was lost. The CM repeats its
		 * reply until it gets another. rdma_notify() would stop that, but if either side
		 * disconnects just after that call, the id cannot be destroyed for a minute.
		 */
		rds_ib_cm_come_up(cep);
	} else if (rds_ib_is_within(cep->born, LONGEST_ATTEMPT) && rds_ib_storm_is_on()) {
		queue_delayed_work(rds_ib_wq, &cep->deadline, DEADLINE / 2);
	} else {
		rds_ib_cm_adapt_deadline(rds_ib_cm_conn(ep->conn));
		rds_ib_count(connect_timeouts);
		rds_ib_endpoint_fail(ep, RDS_IB_TIMED_OUT);
	}
}

static void rds_ib_cm_deadline_worker(struct work_struct *work)
{
	struct rds_ib_cm_ep *cep = container_of(work, struct rds_ib_cm_ep, deadline.work);
	struct rds_conn_path *path = cep->base.conn->path;

	mutex_lock(&path->cp_cm_lock);
	if (!cep->base.was_up)
		rds_ib_cm_miss_deadline(cep);
	mutex_unlock(&path->cp_cm_lock);
}

static void rds_ib_cm_start_deadline(struct rds_ib_cm_ep *cep)
{
	unsigned long time = DEADLINE << READ_ONCE(rds_ib_cm_conn(cep->base.conn)->doublings);

	if (!rds_ib_device_has(cep->base.dev, RDS_IB_CAP_RETRY_LIMIT))
		time = max_t(unsigned long, time, TCP_DEADLINE);
	cep->built_at = jiffies;
	queue_delayed_work(rds_ib_wq, &cep->deadline, time);
}

/**
 * rds_ib_cm_new_attempt - give a connection a new endpoint
 * @ic: a connection whose present endpoint, if any, has failed and never was up
 * @passive: the peer has asked for it
 *
 * Context: Process; may sleep. cp_cm_lock is held.
 * Return: the endpoint, which the caller must launch; or NULL, and the path is dropped.
 */
struct rds_ib_cm_ep *rds_ib_cm_new_attempt(struct rds_ib_conn *ic, bool passive)
{
	struct rds_ib_cm_ep *cep = rds_ib_cm_ep_alloc(ic);
	struct rds_ib_cm_conn *cc = rds_ib_cm_conn(ic);

	lockdep_assert_held(&ic->path->cp_cm_lock);
	if (!cc->counted && passive)
		atomic_inc(&rds_ib_accepted_conns);
	cc->counted = true;
	if (!cep) {
		WRITE_ONCE(ic->last_failure, RDS_IB_NO_RESOURCES);
		rds_conn_path_drop(ic->path, false);
		return NULL;
	}
	atomic_inc(&rds_ib_storm.attempts);
	cep->base.passive = passive;
	cep->born = jiffies;
	INIT_DELAYED_WORK(&cep->deadline, rds_ib_cm_deadline_worker);
	init_completion(&cep->answered);
	init_completion(&cep->launched);
	rcu_assign_pointer(ic->ep, &cep->base);
	return cep;
}

/* The endpoint's teardown waits for this, and may free it afterwards. */
static void rds_ib_cm_launch(struct rds_ib_cm_ep *cep)
{
	const struct rds_ib_endpoint *ep = &cep->base;

	trace_rds_ib_conn_attempt(ep->conn->id, &ep->conn->peer, ep->conn->tos, ep->passive,
				  ep->info.qp_num, ep->fast_version);
	complete(&cep->launched);
}

static void rds_ib_cm_access_event(struct rds_ib_cm_ep *cep, u32 features)
{
	struct rds_ib_endpoint *ep = &cep->base;

	/*
	 * With this quirk the QP sends its NAK and then fails by itself, and the flush or the
	 * peer's disconnect starts the teardown. On an adapter neither need follow.
	 */
	if ((features & RDS_IB_QUIRK_EVENT_BEFORE_NAK) && !rds_ib_endpoint_failed(ep))
		WRITE_ONCE(cep->key_misused, true);
	else if (features & RDS_IB_QUIRK_VAGUE_ACCESS_EVENT)
		rds_ib_endpoint_fail(ep, RDS_IB_FLUSHED);
	else
		rds_ib_endpoint_fail(ep, RDS_IB_KEY_MISUSED);
}

static void rds_ib_cm_qp_event(struct ib_event *event, void *context)
{
	struct rds_ib_cm_ep *cep = context;
	struct rds_ib_endpoint *ep = &cep->base;

	switch (event->event) {
	case IB_EVENT_QP_ACCESS_ERR:
		rds_ib_cm_access_event(cep, rds_ib_device_features(event->device));
		break;
	case IB_EVENT_DEVICE_FATAL:
	case IB_EVENT_QP_FATAL:
	case IB_EVENT_QP_REQ_ERR:
		rds_ib_endpoint_fail(ep, RDS_IB_DEVICE_ERROR);
		break;
	default:
		break;
	}
}

/* With two CQs on different vectors, one CPU can receive while another completes the sends. */
static int rds_ib_cm_create_cqs(struct rds_ib_endpoint *ep, struct rds_ib_wr_range *ranges,
				const struct ib_qp_cap *cap)
{
	struct rds_ib_wr_range recv_only[RDS_IB_WR_KINDS] = {};
	u32 vectors = rds_ib_device_vectors(ep->dev);
	bool apart = vectors > 1;
	struct rds_ib_cq *cq;

	if (apart)
		swap(recv_only[RDS_IB_WR_RECV], ranges[RDS_IB_WR_RECV]);
	cq = rds_ib_cq_create(ep->dev, cap->max_send_wr + (apart ? 0 : cap->max_recv_wr),
			      ep->conn->id + vectors / 2, ranges);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	ep->send_cq = cq;
	if (apart)
		cq = rds_ib_cq_create(ep->dev, cap->max_recv_wr, ep->conn->id, recv_only);
	if (!IS_ERR(cq))
		ep->recv_cq = cq;
	return PTR_ERR_OR_ZERO(cq);
}

/* Give an endpoint that has its device CQs and a QP, and start its deadline. */
static int rds_ib_cm_build(struct rds_ib_cm_ep *cep)
{
	unsigned int ack_timeout = READ_ONCE(rds_ib_config.ack_timeout);
	struct rds_ib_wr_range ranges[RDS_IB_WR_KINDS];
	struct rds_ib_endpoint *ep = &cep->base;
	struct ib_qp_init_attr attr = {
		.event_handler = rds_ib_cm_qp_event,
		.qp_context = cep,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	int ret;

	rds_ib_endpoint_set_state(ep, RDS_IB_EP_CONNECTING);
	/* The default is 655 ms. iWARP has no such timer, and its refusal is ignored. */
	rdma_set_min_rnr_timer(cep->cm_id, IB_RNR_TIMER_000_32);
	if (ack_timeout)
		rdma_set_ack_timeout(cep->cm_id, ack_timeout);
	/* Resolving has had a time limit of its own, and may have needed all of it. */
	rds_ib_cm_start_deadline(cep);
	ep->expects_stock = ep->passive ? !ep->fast_version :
					  rds_ib_monitor_peer_is_stock(rds_ib_cm_conn(ep->conn));
	rds_ib_rx_build(ep->rx, ranges, &attr.cap);
	ret = rds_ib_tx_build(ep->tx, ranges, &attr.cap) ?:
	      rds_ib_cm_create_cqs(ep, ranges, &attr.cap);
	if (ret)
		return ret;
	attr.send_cq = ep->send_cq->ib;
	attr.recv_cq = ep->recv_cq->ib;
	ret = rdma_create_qp(cep->cm_id, ep->dev->pd, &attr);
	if (ret)
		return ret;
	ep->qp = cep->cm_id->qp;
	rds_ib_cq_set_qp(ep->send_cq, ep->qp);
	rds_ib_cq_set_qp(ep->recv_cq, ep->qp);
	return 0;
}

static bool rds_ib_cm_is_ipv6(const struct rds_ib_endpoint *ep)
{
	return ep->conn->path->cp_conn->c_isv6;
}

static struct rdma_conn_param rds_ib_cm_conn_param(const struct rds_ib_endpoint *ep, u16 version,
						   u8 fast_version, u8 data[RDS_IB_OFFER_MAX])
{
	const struct rds_ib_offer offer = {
		.from = ep->conn->local,
		.to = ep->conn->peer,
		.version = version,
		.tos = ep->conn->tos,
		.fast = fast_version,
		.chunks = rds_ib_rx_chunks(ep->dev),
	};

	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = rds_ib_offer_write(&offer, rds_ib_cm_is_ipv6(ep), data),
		.responder_resources = ep->dev->caps.reads_in,
		.initiator_depth = ep->dev->caps.reads_out,
		.retry_count = min(rds_ib_config.retry_count, RETRY_FOR_EVER),
		/* Stock's format has no other flow control. */
		.rnr_retry_count = RETRY_FOR_EVER,
	};
}

static void rds_ib_cm_agree(struct rds_ib_cm_ep *cep, const struct rds_ib_offer *peer)
{
	cep->base.fast_version = peer->fast;
	cep->peer_chunks = peer->chunks;
	cep->base.conn->path->cp_conn->c_version = peer->version;
}

/* The caller holds the id's mutex. */
static enum rds_ib_reason rds_ib_cm_send_request(struct rds_ib_cm_ep *cep)
{
	struct sa_path_rec *route = cep->cm_id->route.path_rec;
	struct rds_ib_endpoint *ep = &cep->base;
	struct rdma_conn_param param;
	u8 data[RDS_IB_OFFER_MAX];

	if (rds_ib_cm_build(cep))
		return RDS_IB_NO_RESOURCES;
	/* A teardown that began during the build may have stopped waiting for the answer. */
	if (rds_ib_endpoint_failed(ep))
		return RDS_IB_DISCONNECTED;
	/* InfiniBand has 16 service levels, and Ethernet 8 priorities. */
	if (route)
		route->sl = ep->conn->tos & (sa_path_is_roce(route) ? 0x7 : 0xf);
	param = rds_ib_cm_conn_param(ep, RDS_IB_PROTOCOL_3_1, RDS_IB_FAST_VERSION, data);
	return rdma_connect_locked(cep->cm_id, &param) ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

static int rds_ib_cm_connector(void *data)
{
	enum rds_ib_reason reason = RDS_IB_DISCONNECTED;
	struct rds_ib_cm_ep *cep = data;

	rdma_lock_handler(cep->cm_id);
	if (!rds_ib_endpoint_failed(&cep->base))
		reason = rds_ib_cm_send_request(cep);
	if (reason) {
		complete(&cep->answered);
		rds_ib_endpoint_fail(&cep->base, reason);
	}
	rdma_unlock_handler(cep->cm_id);
	return 0;
}

/* All ids share the CM's thread, and only a thread of its own can be interrupted. */
static enum rds_ib_reason rds_ib_cm_start_connector(struct rds_ib_cm_ep *cep)
{
	struct task_struct *task;

	task = kthread_create(rds_ib_cm_connector, cep, "rds_connect/%u", cep->base.conn->id);
	if (IS_ERR(task))
		return RDS_IB_NO_RESOURCES;
	get_task_struct(task);
	wake_up_process(task);
	/* The thread waits for this handler. So if it sees no failure, the teardown sees it. */
	smp_store_mb(cep->connector, task);
	return RDS_IB_OK;
}

static enum rds_ib_reason rds_ib_cm_take_accept(struct rds_ib_cm_ep *cep,
						const struct rdma_conn_param *param)
{
	struct rds_ib_endpoint *ep = &cep->base;
	bool rnr_retry = rds_ib_device_has(ep->dev, RDS_IB_CAP_RNR_RETRY);
	enum rds_ib_reason reason;
	struct rds_ib_offer offer;

	reason = rds_ib_offer_read_accept(&offer, rds_ib_cm_is_ipv6(ep), param->private_data,
					  param->private_data_len) ?:
		 rds_ib_offer_check_format(&offer, rnr_retry);
	if (reason)
		return reason;
	rds_ib_cm_agree(cep, &offer);
	return rds_ib_rx_open(ep->rx) ? RDS_IB_NO_RESOURCES : RDS_IB_OK;
}

static enum rds_ib_reason rds_ib_cm_establish(struct rds_ib_cm_ep *cep,
					      const struct rdma_cm_event *event)
{
	struct rds_ib_endpoint *ep = &cep->base;
	struct rds_conn_path *path = ep->conn->path;
	enum rds_ib_reason reason = RDS_IB_OK;

	mutex_lock(&path->cp_cm_lock);
	/* An RTU that was lost and sent again may find the endpoint up already. */
	if (ep->was_up)
		goto unlock;
	if (!rds_ib_cm_may_come_up(ep))
		reason = RDS_IB_DISCONNECTED;
	else if (!ep->passive)
		reason = rds_ib_cm_take_accept(cep, &event->param.conn);
	if (!reason)
		rds_ib_cm_come_up(cep);
unlock:
	mutex_unlock(&path->cp_cm_lock);
	return reason;
}

static enum rds_ib_reason rds_ib_cm_resolve_route(struct rds_ib_cm_ep *cep)
{
	/* The CM crashes if an id is destroyed while it cancels that id's query for a removal. */
	if (!rds_ib_endpoint_attach(&cep->base, cep->cm_id->device))
		return RDS_IB_DEVICE_REMOVED;
	rdma_set_service_type(cep->cm_id, cep->base.conn->tos);
	return rdma_resolve_route(cep->cm_id, ROUTE_TIMEOUT_MS) ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

static enum rds_ib_reason rds_ib_cm_handle_event(struct rds_ib_cm_ep *cep,
						 const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return rds_ib_cm_resolve_route(cep);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		if (rds_ib_device_has(cep->base.dev, RDS_IB_QUIRK_CONNECT_BLOCKS))
			return rds_ib_cm_start_connector(cep);
		return rds_ib_cm_send_request(cep);
	case RDMA_CM_EVENT_ESTABLISHED:
		return rds_ib_cm_establish(cep, event);
	case RDMA_CM_EVENT_REJECTED:
		rds_ib_cm_note_activity();
		return RDS_IB_REJECTED;
	case RDMA_CM_EVENT_DISCONNECTED:
	case RDMA_CM_EVENT_TIMEWAIT_EXIT:
		return RDS_IB_DISCONNECTED;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return RDS_IB_DEVICE_REMOVED;
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return RDS_IB_ADDRESS_MOVED;
	default:
		return RDS_IB_UNREACHABLE;
	}
}

/* This is the handler of an endpoint's id. Context: Process, under the id's mutex. */
int rds_ib_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rds_ib_cm_ep *cep = id->context;
	enum rds_ib_reason reason;

	if (event->event != RDMA_CM_EVENT_ADDR_RESOLVED &&
	    event->event != RDMA_CM_EVENT_ROUTE_RESOLVED)
		complete(&cep->answered);
	if (!rds_ib_endpoint_failed(&cep->base)) {
		reason = rds_ib_cm_handle_event(cep, event);
		if (reason)
			rds_ib_endpoint_fail(&cep->base, reason);
	}
	return 0;
}

static enum rds_ib_reason rds_ib_cm_resolve_address(struct rds_ib_cm_ep *cep)
{
	const struct rds_connection *conn = cep->base.conn->path->cp_conn;
	struct rds_ib_address local = { conn->c_laddr, conn->c_dev_if };
	struct rds_ib_address peer = { conn->c_faddr, conn->c_dev_if };
	struct sockaddr_storage from, to;
	struct rds_ib_device *dev;
	struct rdma_cm_id *id;
	int ret;

	id = rdma_create_id(&init_net, rds_ib_cm_event, cep, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return RDS_IB_NO_RESOURCES;
	cep->cm_id = id;
	rds_ib_address_to_sockaddr(&local, 0, &from);
	rds_ib_address_to_sockaddr(&peer, conn->c_isv6 ? RDS_IB_PORT_V6 : RDS_IB_PORT_V4, &to);

	/* The CM warns if the device goes between its bind and its query, so that is held off. */
	dev = rds_ib_device_get_by_address(&local);
	if (!dev)
		return RDS_IB_UNREACHABLE;
	ret = rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to,
				ADDRESS_TIMEOUT_MS);
	rds_ib_device_put(dev);
	return ret ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

/**
 * rds_ib_conn_connect - the transport's conn_path_connect
 * @path: a path that has just begun connecting
 *
 * Context: The path's workqueue; does not wait for the network.
 * Return: 0. Every outcome is reported later.
 */
int rds_ib_conn_connect(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;
	struct rds_ib_cm_ep *cep = NULL;
	enum rds_ib_reason reason;

	mutex_lock(&path->cp_cm_lock);
	/* The peer's request may have given the connection an endpoint in between. */
	if (!rds_ib_conn_endpoint_locked(ic) && !READ_ONCE(rds_ib_unloading) &&
	    rds_ib_monitor_may_connect(rds_ib_cm_conn(ic)))
		cep = rds_ib_cm_new_attempt(ic, false);
	mutex_unlock(&path->cp_cm_lock);
	if (!cep)
		return 0;

	reason = rds_ib_cm_resolve_address(cep);
	if (reason)
		rds_ib_endpoint_fail(&cep->base, reason);
	rds_ib_cm_launch(cep);
	return 0;
}

/*
 * Refuse a request. Stock hangs on any private data but a small number, and 0 is one in
 * either byte order. Context: The handler of the request.
 */
void rds_ib_cm_reject(struct rdma_cm_id *id)
{
	const u32 nothing = 0;

	rdma_reject(id, &nothing, sizeof(nothing), IB_CM_REJ_CONSUMER_DEFINED);
}

static enum rds_ib_reason rds_ib_cm_send_accept(struct rds_ib_cm_ep *cep, u16 version,
						const struct rdma_conn_param *asked)
{
	struct rds_ib_endpoint *ep = &cep->base;
	struct rdma_conn_param param;
	u8 data[RDS_IB_OFFER_MAX];

	if (!rds_ib_endpoint_attach(ep, cep->cm_id->device))
		return RDS_IB_DEVICE_REMOVED;
	if (rds_ib_cm_build(cep) || rds_ib_rx_open(ep->rx))
		return RDS_IB_NO_RESOURCES;
	param = rds_ib_cm_conn_param(ep, version, ep->fast_version, data);
	/* irdma reports 0 for every iWARP request. */
	param.responder_resources = min_not_zero(param.responder_resources,
						 asked->responder_resources);
	param.initiator_depth = min(param.initiator_depth, asked->initiator_depth);
	return rdma_accept(cep->cm_id, &param) ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

/**
 * rds_ib_cm_accept - answer a connect request, and launch its endpoint
 * @cep: a new, passive endpoint
 * @id: the request's id, which passes to the endpoint
 * @request: its private data
 * @asked: its parameters
 *
 * Context: The handler of the request.
 */
void rds_ib_cm_accept(struct rds_ib_cm_ep *cep, struct rdma_cm_id *id,
		      const struct rds_ib_offer *request, const struct rdma_conn_param *asked)
{
	enum rds_ib_reason reason;

	cep->cm_id = id;
	id->context = cep;
	id->event_handler = rds_ib_cm_event;
	rds_ib_cm_agree(cep, request);
	reason = rds_ib_cm_send_accept(cep, request->version, asked);
	if (reason) {
		rds_ib_cm_reject(id);
		rds_ib_endpoint_fail(&cep->base, reason);
	}
	rds_ib_cm_launch(cep);
}
