// SPDX-License-Identifier: GPL-2.0
/*
 * One attempt to connect, active or passive, from its start to the path being up.
 *
 * The format is agreed afresh each time, since the peer may have changed
 * modules. Every attempt has a deadline: the CM's own retries take many
 * seconds, and would keep a connection down long after its link is back.
 *
 * Handlers never destroy their id. They fail the endpoint, whose stop does.
 */
#include <linux/kthread.h>
#include <linux/sched/task.h>
#include <rdma/ib_cm.h>

#include "ib_cm.h"
#include "ib_config.h"
#include "ib_stats.h"
#include "ib_supervise.h"
#include "ib_trace.h"

/* The kernel asks a neighbour three times in 3 s, and then not again until this runs out. */
#define ADDRESS_TIMEOUT_MS	3100
#define ROUTE_TIMEOUT_MS	5000
#define DEADLINE		HZ
#define IWARP_DEADLINE		(9 * HZ / 2)
#define LONGEST_ATTEMPT		(60 * HZ)
#define MOST_DOUBLINGS		4U
#define STORM_ATTEMPTS		16
#define RETRY_FOR_EVER		7U

/* When any attempt last succeeded, and when any peer last asked, accepted or refused */
static unsigned long last_success, last_heard;
/* For how long after the last success another can be expected. A race only blurs it. */
static unsigned long patience;

/* Note that some peer's CM is at work. Context: Any. */
void rds_ib_cm_heard(void)
{
	WRITE_ONCE(last_heard, jiffies);
}

/* A handshake that was slow shows that the next may be as slow. */
static void note_success(const struct rds_ib_endpoint *ep)
{
	unsigned long now = jiffies, old = READ_ONCE(patience);
	unsigned long left = old - min(old, now - READ_ONCE(last_success));

	WRITE_ONCE(patience, max3(left, now - ep->built_at, DEADLINE / 2UL));
	WRITE_ONCE(last_success, now);
	rds_ib_cm_heard();
}

/*
 * Successes alone do not tell: in a bad storm no attempt makes its deadline. And the
 * more attempts share the CPUs, the longer a peer can seem silent.
 */
static bool in_storm(void)
{
	unsigned long span = (atomic_read(&rds_ib_attempts) - 1) / STORM_ATTEMPTS * DEADLINE;

	return rds_ib_is_within(READ_ONCE(last_success), READ_ONCE(patience)) ||
	       (span && rds_ib_is_within(READ_ONCE(last_heard), span));
}

/* A peer whose requests arrive is slow, not gone, so the next attempt gets more time. */
static void adapt_deadline_locked(struct rds_ib_conn *ic)
{
	if (ic->requested)
		WRITE_ONCE(ic->doublings, min(ic->doublings + 1, MOST_DOUBLINGS));
	else if (ic->doublings)
		WRITE_ONCE(ic->doublings, ic->doublings - 1);
	ic->requested = false;
}

/* In a storm of connects the peer is slow, not gone; starting again would add to it. */
static void expire_locked(struct rds_ib_endpoint *ep)
{
	/*
	 * The peer is up, so the last message of its handshake was lost. This is not done at
	 * the first frame: a disconnect just behind it leaves the CM repeating its reply.
	 */
	if (ep->passive && READ_ONCE(ep->rx.frames) && !rds_ib_endpoint_failed(ep) &&
	    rds_ib_is_within(ep->born, LONGEST_ATTEMPT) &&
	    !rdma_notify(ep->cm_id, IB_EVENT_COMM_EST)) {
		queue_delayed_work(rds_ib_wq, &ep->deadline, DEADLINE);
		return;
	}
	if (in_storm() && rds_ib_is_within(ep->born, LONGEST_ATTEMPT)) {
		queue_delayed_work(rds_ib_wq, &ep->deadline, DEADLINE / 2);
		return;
	}
	adapt_deadline_locked(ep->conn);
	rds_ib_count(connect_timeouts);
	rds_ib_endpoint_fail(ep, RDS_IB_TIMED_OUT);
}

static void on_deadline(struct work_struct *work)
{
	struct rds_ib_endpoint *ep = container_of(work, struct rds_ib_endpoint, deadline.work);
	struct rds_conn_path *path = ep->conn->path;

	mutex_lock(&path->cp_cm_lock);
	if (!ep->facts.established)
		expire_locked(ep);
	mutex_unlock(&path->cp_cm_lock);
}

/**
 * rds_ib_cm_new_attempt - give a connection a new endpoint
 * @ic: a connection whose present endpoint, if any, has failed and never was up
 * @passive: the peer has asked for it
 *
 * Context: Process; may sleep. cp_cm_lock is held.
 * Return: the endpoint, which the caller must launch; or NULL, and the path is dropped.
 */
struct rds_ib_endpoint *rds_ib_cm_new_attempt(struct rds_ib_conn *ic, bool passive)
{
	struct rds_ib_endpoint *ep = rds_ib_endpoint_alloc(ic);

	lockdep_assert_held(&ic->path->cp_cm_lock);
	rds_ib_conn_count(ic, passive);
	if (!ep) {
		WRITE_ONCE(ic->last_failure, RDS_IB_NO_RESOURCES);
		rds_conn_path_drop(ic->path, false);
		return NULL;
	}
	ep->passive = passive;
	INIT_DELAYED_WORK(&ep->deadline, on_deadline);
	rcu_assign_pointer(ic->ep, ep);
	return ep;
}

static void launch(struct rds_ib_endpoint *ep)
{
	trace_rds_ib_conn_attempt(ep);
	complete(&ep->launched);
}

static bool is_ipv6(const struct rds_ib_endpoint *ep)
{
	return ep->conn->path->cp_conn->c_isv6;
}

static struct rdma_conn_param conn_param(const struct rds_ib_endpoint *ep, u16 version, u8 fast,
					 u8 data[RDS_IB_OFFER_MAX])
{
	const struct rds_ib_offer offer = {
		.from = ep->conn->local,
		.to = ep->conn->peer,
		.version = version,
		.tos = ep->conn->tos,
		.fast = fast,
		.chunks = rds_ib_recv_chunks(ep->dev),
	};

	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = rds_ib_offer_write(&offer, is_ipv6(ep), data),
		.responder_resources = ep->dev->limits.reads_in,
		.initiator_depth = ep->dev->limits.reads_out,
		.retry_count = min(rds_ib_config.retry_count, RETRY_FOR_EVER),
		/* This is stock's flow control. */
		.rnr_retry_count = RETRY_FOR_EVER,
	};
}

static void agree(struct rds_ib_endpoint *ep, const struct rds_ib_offer *peer)
{
	ep->fast = peer->fast;
	ep->peer_chunks = peer->chunks;
	ep->conn->path->cp_conn->c_version = peer->version;
}

/* On iWARP it is TCP that tries again, at whole seconds, so the deadline falls between two. */
static unsigned long deadline(const struct rds_ib_endpoint *ep)
{
	unsigned long doubled = DEADLINE << READ_ONCE(ep->conn->doublings);

	return ep->dev->iwarp ? max_t(unsigned long, doubled, IWARP_DEADLINE) : doubled;
}

static enum rds_ib_reason build(struct rds_ib_endpoint *ep)
{
	/* Not the default of 655 ms. iWARP has no such timer, and says so. */
	rdma_set_min_rnr_timer(ep->cm_id, IB_RNR_TIMER_000_32);
	ep->built_at = jiffies;
	/* Only from here: resolving has a time limit of its own, and may need all of it. */
	queue_delayed_work(rds_ib_wq, &ep->deadline, deadline(ep));
	return rds_ib_endpoint_build(ep);
}

static enum rds_ib_reason send_request(struct rds_ib_endpoint *ep)
{
	struct sa_path_rec *route = ep->cm_id->route.path_rec;
	enum rds_ib_reason reason = build(ep);
	struct rdma_conn_param param;
	u8 data[RDS_IB_OFFER_MAX];

	if (reason)
		return reason;
	/* A stop that has waited in vain during the build will not wait for the answer again. */
	if (rds_ib_endpoint_failed(ep))
		return RDS_IB_DISCONNECTED;
	if (route)
		route->sl = ep->conn->tos & 0xf;
	param = conn_param(ep, RDS_IB_PROTOCOL_3_1, RDS_IB_FAST_VERSION, data);
	return rdma_connect_locked(ep->cm_id, &param) ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

static int dial(void *data)
{
	struct rds_ib_endpoint *ep = data;
	enum rds_ib_reason reason;

	rdma_lock_handler(ep->cm_id);
	reason = rds_ib_endpoint_failed(ep) ? RDS_IB_DISCONNECTED : send_request(ep);
	if (reason) {
		complete(&ep->answered);
		rds_ib_endpoint_fail(ep, reason);
	}
	rdma_unlock_handler(ep->cm_id);
	return 0;
}

/*
 * A soft-iWARP connect blocks until TCP gives up, which takes minutes. All ids
 * share the handler's thread, and only a thread of its own can be interrupted.
 */
static enum rds_ib_reason start_dialer(struct rds_ib_endpoint *ep)
{
	struct task_struct *dialer = kthread_create(dial, ep, "rds_dial/%u", ep->conn->id);

	if (IS_ERR(dialer))
		return RDS_IB_NO_RESOURCES;
	get_task_struct(dialer);
	wake_up_process(dialer);
	/* The dialer waits for this handler, so if it sees no failure, the stop sees it. */
	smp_store_mb(ep->dialer, dialer);
	return RDS_IB_OK;
}

static enum rds_ib_reason take_accept(struct rds_ib_endpoint *ep,
				      const struct rdma_conn_param *param)
{
	enum rds_ib_reason reason;
	struct rds_ib_offer offer;

	reason = rds_ib_offer_read_accept(&offer, is_ipv6(ep), param->private_data,
					  param->private_data_len);
	if (reason)
		return reason;
	if (ep->dev->iwarp && !offer.fast)
		return RDS_IB_BAD_VERSION;
	agree(ep, &offer);
	return rds_ib_recv_open(ep) ? RDS_IB_NO_RESOURCES : RDS_IB_OK;
}

static void note_facts(struct rds_ib_endpoint *ep)
{
	const struct sa_path_rec *route = ep->cm_id->route.path_rec;

	rdma_read_gids(ep->cm_id, &ep->facts.local_gid, &ep->facts.peer_gid);
	ep->facts.qp_num = ep->cm_id->qp->qp_num;
	ep->facts.service_level = route ? route->sl : 0;
	ep->facts.up_since = jiffies;
	ep->conn->requested = false;
	WRITE_ONCE(ep->conn->doublings, 0);
	WRITE_ONCE(ep->facts.established, true);
	atomic_dec(&rds_ib_attempts);
	note_success(ep);
	if (ep->fast)
		rds_ib_count(connect_fast);
	else
		rds_ib_count(connect_stock);
}

static enum rds_ib_reason establish(struct rds_ib_endpoint *ep, const struct rdma_cm_event *event)
{
	struct rds_conn_path *path = ep->conn->path;
	enum rds_ib_reason reason = RDS_IB_OK;

	/* With the lock, so that an endpoint that delivers is never one that was replaced */
	mutex_lock(&path->cp_cm_lock);
	if (rds_ib_endpoint_failed(ep) || atomic_read(&path->cp_state) != RDS_CONN_CONNECTING)
		reason = RDS_IB_DISCONNECTED;
	else if (!ep->passive)
		reason = take_accept(ep, &event->param.conn);
	if (!reason) {
		note_facts(ep);
		trace_rds_ib_conn_up(ep);
		rds_ib_supervise_connected(ep->conn);
		rds_ib_send_open(ep, ep->peer_chunks);
		rds_connect_path_complete(path, RDS_CONN_CONNECTING);
	}
	mutex_unlock(&path->cp_cm_lock);
	return reason;
}

static enum rds_ib_reason resolve_route(struct rds_ib_endpoint *ep)
{
	/* The CM crashes if an id is destroyed while it cancels that id's query for a removal. */
	if (!rds_ib_endpoint_attach(ep))
		return RDS_IB_DEVICE_REMOVED;
	rdma_set_service_type(ep->cm_id, ep->conn->tos);
	return rdma_resolve_route(ep->cm_id, ROUTE_TIMEOUT_MS) ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

static enum rds_ib_reason handle_event(struct rds_ib_endpoint *ep,
				       const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return resolve_route(ep);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return start_dialer(ep);
	case RDMA_CM_EVENT_ESTABLISHED:
		return establish(ep, event);
	case RDMA_CM_EVENT_REJECTED:
		rds_ib_cm_heard();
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

/* The handler of an endpoint's id. Context: Process, under the id's mutex. */
int rds_ib_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rds_ib_endpoint *ep = id->context;
	enum rds_ib_reason reason;

	if (event->event != RDMA_CM_EVENT_ADDR_RESOLVED &&
	    event->event != RDMA_CM_EVENT_ROUTE_RESOLVED)
		complete(&ep->answered);
	if (!rds_ib_endpoint_failed(ep)) {
		reason = handle_event(ep, event);
		if (reason)
			rds_ib_endpoint_fail(ep, reason);
	}
	return 0;
}

static enum rds_ib_reason resolve(struct rds_ib_endpoint *ep)
{
	const struct rds_connection *conn = ep->conn->path->cp_conn;
	struct rds_ib_address local = { conn->c_laddr, conn->c_dev_if };
	struct rds_ib_address peer = { conn->c_faddr, conn->c_dev_if };
	struct sockaddr_storage from, to;
	struct rds_ib_device *dev;
	struct rdma_cm_id *id;
	int ret;

	id = rdma_create_id(&init_net, rds_ib_cm_event, ep, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return RDS_IB_NO_RESOURCES;
	ep->cm_id = id;
	rds_ib_address_to_sockaddr(&local, 0, &from);
	rds_ib_address_to_sockaddr(&peer, conn->c_isv6 ? RDS_IB_PORT_V6 : RDS_IB_PORT_V4, &to);

	/* The CM warns if the device goes between its bind and its query, so hold that off. */
	dev = rds_ib_device_enter_by_address(&local);
	if (!dev)
		return RDS_IB_UNREACHABLE;
	ret = rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to,
				ADDRESS_TIMEOUT_MS);
	rds_ib_device_leave(dev);
	return ret ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

/**
 * rds_ib_cm_connect - the transport's conn_path_connect
 * @path: a path that has just begun connecting
 *
 * Context: The path's workqueue; does not wait for the network.
 * Return: 0. Every outcome is reported later.
 */
int rds_ib_cm_connect(struct rds_conn_path *path)
{
	struct rds_ib_conn *ic = path->cp_transport_data;
	struct rds_ib_endpoint *ep = NULL;
	enum rds_ib_reason reason;

	mutex_lock(&path->cp_cm_lock);
	/* The peer's request may have come in between. */
	if (!rds_ib_endpoint_locked(ic) && !READ_ONCE(rds_ib_unloading) &&
	    rds_ib_supervise_may_dial(ic))
		ep = rds_ib_cm_new_attempt(ic, false);
	mutex_unlock(&path->cp_cm_lock);
	if (!ep)
		return 0;

	reason = resolve(ep);
	if (reason)
		rds_ib_endpoint_fail(ep, reason);
	launch(ep);
	return 0;
}

/* Refuse a request. Stock hangs on any data but a small number, and 0 is one in any byte order. */
void rds_ib_cm_reject(struct rdma_cm_id *id)
{
	const u32 nothing = 0;

	rdma_reject(id, &nothing, sizeof(nothing), IB_CM_REJ_CONSUMER_DEFINED);
}

static enum rds_ib_reason send_accept(struct rds_ib_endpoint *ep, u16 version,
				      const struct rdma_conn_param *asked)
{
	enum rds_ib_reason reason = build(ep);
	struct rdma_conn_param param;
	u8 data[RDS_IB_OFFER_MAX];

	if (reason)
		return reason;
	if (rds_ib_recv_open(ep))
		return RDS_IB_NO_RESOURCES;
	param = conn_param(ep, version, ep->fast, data);
	param.responder_resources = min(param.responder_resources, asked->responder_resources);
	param.initiator_depth = min(param.initiator_depth, asked->initiator_depth);
	return rdma_accept(ep->cm_id, &param) ? RDS_IB_UNREACHABLE : RDS_IB_OK;
}

/**
 * rds_ib_cm_accept - answer a connect request, and launch its endpoint
 * @ep: a new, passive endpoint
 * @id: the request's id, which passes to the endpoint
 * @request: its private data
 * @asked: its parameters
 *
 * Context: The handler of the request.
 */
void rds_ib_cm_accept(struct rds_ib_endpoint *ep, struct rdma_cm_id *id,
		      const struct rds_ib_offer *request, const struct rdma_conn_param *asked)
{
	enum rds_ib_reason reason;

	ep->cm_id = id;
	id->context = ep;
	id->event_handler = rds_ib_cm_event;
	agree(ep, request);
	reason = rds_ib_endpoint_attach(ep) ? send_accept(ep, request->version, asked) :
					      RDS_IB_DEVICE_REMOVED;
	if (reason) {
		rds_ib_cm_reject(id);
		rds_ib_endpoint_fail(ep, reason);
	}
	launch(ep);
}
