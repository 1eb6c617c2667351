// SPDX-License-Identifier: GPL-2.0
/*
 * The test peer's connection: the RDMA CM, one RC queue pair, and the lines
 * that report their events. It knows nothing of RDS. The process has one
 * connection in its life, so its exit frees everything.
 */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "peer_link.h"

constexpr int RECEIVES = 32;
constexpr size_t RECEIVE_SIZE = 48 + 64 * 1024;
/* A work request's id is the number of its buffer. */
constexpr unsigned int SEND_BUFFER = RECEIVES;
constexpr int CQ_SIZE = RECEIVES + 1;

constexpr size_t SHOWN_REJECT = 8;
constexpr size_t SHOWN_FRAME = 256;

/* Calls fail with -1 and errno, or with the error number itself. */
static void check(int result, const char *what)
{
	if (result > 0)
		errno = result;
	if (result)
		err(1, "%s", what);
}

static void *need(void *object, const char *what)
{
	check(object ? 0 : -1, what);
	return object;
}

static size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

static void end_line_with_hex(const __u8 *data, size_t len)
{
	for (size_t i = 0; i < len; i++)
		printf("%s%02x", i ? "" : " ", data[i]);
	putchar('\n');
}

static __u8 *buffer(const struct link *link, unsigned int number)
{
	return (__u8 *)link->mr->addr + number * RECEIVE_SIZE;
}

static struct ibv_sge buffer_sge(const struct link *link, unsigned int number, size_t len)
{
	return (struct ibv_sge){ (uintptr_t)buffer(link, number), len, link->mr->lkey };
}

static void post_receive(struct link *link, unsigned int number)
{
	struct ibv_sge sge = buffer_sge(link, number, RECEIVE_SIZE);
	struct ibv_recv_wr wr = { .wr_id = number, .sg_list = &sge, .num_sge = 1 }, *bad;

	check(ibv_post_recv(link->id->qp, &wr, &bad), "post a receive");
}

static void on_completion(struct link *link, const struct ibv_wc *wc)
{
	if (wc->wr_id == SEND_BUFFER) {
		link->sending = false;
		if (wc->status)
			printf("send-failed %d\n", wc->status);
	} else if (!wc->status) {
		printf("frame %u", wc->byte_len);
		end_line_with_hex(buffer(link, wc->wr_id), smaller(wc->byte_len, SHOWN_FRAME));
		link->frames++;
		post_receive(link, wc->wr_id);
	} else if (wc->status != IBV_WC_WR_FLUSH_ERR) {
		warnx("a receive failed: %s", ibv_wc_status_str(wc->status));
	}
}

/* One batch takes all that the queue holds; what comes later raises a new event. */
static void reap(struct link *link)
{
	struct ibv_wc wcs[CQ_SIZE];
	int count = ibv_poll_cq(link->cq, CQ_SIZE, wcs);

	if (count < 0)
		errx(1, "cannot poll the completion queue");
	for (int i = 0; i < count; i++)
		on_completion(link, &wcs[i]);
}

static void arm(struct link *link)
{
	check(ibv_req_notify_cq(link->cq, 0), "ask for a completion event");
}

static void on_cq_event(struct link *link)
{
	struct ibv_cq *cq;
	void *context;

	check(ibv_get_cq_event(link->completions, &cq, &context), "read a completion event");
	ibv_ack_cq_events(cq, 1);
	arm(link);
	reap(link);
}

/* The passive side gets it with the request, and the active side at the end. */
static void keep_private_data(struct link *link, const struct rdma_conn_param *param)
{
	if (link->private_len || !param->private_data)
		return;
	link->private_len = smaller(param->private_data_len, sizeof(link->private_data));
	memcpy(link->private_data, param->private_data, link->private_len);
}

[[noreturn]] static void on_rejected(const struct rdma_conn_param *param)
{
	printf("rejected");
	end_line_with_hex(param->private_data, smaller(param->private_data_len, SHOWN_REJECT));
	exit(0);
}

[[noreturn]] static void on_disconnected(struct link *link)
{
	/* Frames that came first are printed first. */
	reap(link);
	link_disconnect(link);
	puts("disconnected");
	exit(0);
}

static void on_cm_event(struct link *link)
{
	struct rdma_cm_event *event;

	check(rdma_get_cm_event(link->events, &event), "read a CM event");
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		link->id = event->id;
		keep_private_data(link, &event->param.conn);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		keep_private_data(link, &event->param.conn);
		printf("established");
		end_line_with_hex(link->private_data, link->private_len);
		break;
	case RDMA_CM_EVENT_REJECTED:
		on_rejected(&event->param.conn);
	case RDMA_CM_EVENT_DISCONNECTED:
		on_disconnected(link);
	default:
		errx(1, "%s, status %d", rdma_event_str(event->event), event->status);
	}
	link->stage = event->event;
	rdma_ack_cm_event(event);
}

static long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* Sleep for events and handle them; false if @deadline has passed. */
static bool pump(struct link *link, long long deadline)
{
	/* A frame can overtake the CM, and must then wait for "established". */
	bool up = link->stage == RDMA_CM_EVENT_ESTABLISHED;
	struct pollfd fds[] = {
		{ .fd = up ? link->completions->fd : -1, .events = POLLIN },
		{ .fd = link->events->fd, .events = POLLIN },
	};
	long long left = deadline - now_ms();

	if (left <= 0)
		return false;
	if (poll(fds, 2, (int)left) < 0 && errno != EINTR)
		err(1, "poll");
	if (fds[0].revents)
		on_cq_event(link);
	if (fds[1].revents)
		on_cm_event(link);
	return true;
}

static void await(struct link *link, bool (*done)(const struct link *, unsigned long),
		  unsigned long goal)
{
	long long deadline = now_ms() + LINK_PATIENCE_MS;

	while (!done(link, goal)) {
		if (!pump(link, deadline)) {
			puts("timeout");
			exit(1);
		}
	}
}

static bool at_stage(const struct link *link, unsigned long stage)
{
	return link->stage == stage;
}

static bool has_frames(const struct link *link, unsigned long frames)
{
	return link->frames >= frames;
}

static bool sending_is(const struct link *link, unsigned long sending)
{
	return link->sending == sending;
}

static struct rdma_cm_id *open_id(struct link *link)
{
	struct rdma_cm_id *id;

	/* Stage zero would mean that the address is resolved. */
	*link = (struct link){ .stage = RDMA_CM_EVENT_DISCONNECTED };
	link->events = need(rdma_create_event_channel(), "open the RDMA CM");
	check(rdma_create_id(link->events, &id, nullptr, RDMA_PS_TCP), "create a CM id");
	return id;
}

static void create_qp(struct link *link)
{
	size_t size = RECEIVES * RECEIVE_SIZE + LINK_MAX_SEND;
	struct ibv_context *device = link->id->verbs;
	struct ibv_pd *pd = need(ibv_alloc_pd(device), "allocate a protection domain");
	void *memory = need(calloc(1, size), "allocate buffers");
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap.max_send_wr = 1,
		.cap.max_recv_wr = RECEIVES,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
	};

	link->mr = need(ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE), "register buffers");
	link->completions = need(ibv_create_comp_channel(device), "create a completion channel");
	link->cq = need(ibv_create_cq(device, CQ_SIZE, nullptr, link->completions, 0),
			"create a CQ");
	arm(link);
	attr.send_cq = link->cq;
	attr.recv_cq = link->cq;
	check(rdma_create_qp(link->id, pd, &attr), "create a queue pair");
	for (int number = 0; number < RECEIVES; number++)
		post_receive(link, number);
}

static void establish(struct link *link, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *),
		      const struct bytes *private_data)
{
	struct rdma_conn_param param = {
		.private_data = private_data->len ? private_data->data : nullptr,
		.private_data_len = private_data->len,
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = 6,
		.rnr_retry_count = 7,
	};

	create_qp(link);
	check(call(link->id, &param), "connect or accept");
	await(link, at_stage, RDMA_CM_EVENT_ESTABLISHED);
}

void link_connect(struct link *link, struct sockaddr *local, struct sockaddr *peer,
		  const struct bytes *private_data)
{
	struct rdma_cm_id *id = open_id(link);

	link->id = id;
	check(rdma_resolve_addr(id, local, peer, LINK_PATIENCE_MS), "resolve the address");
	await(link, at_stage, RDMA_CM_EVENT_ADDR_RESOLVED);
	check(rdma_resolve_route(id, LINK_PATIENCE_MS), "resolve the route");
	await(link, at_stage, RDMA_CM_EVENT_ROUTE_RESOLVED);
	establish(link, rdma_connect, private_data);
}

void link_accept(struct link *link, struct sockaddr *local, const struct bytes *private_data)
{
	struct rdma_cm_id *listener = open_id(link);

	check(rdma_bind_addr(listener, local), "bind");
	check(rdma_listen(listener, 1), "listen");
	puts("listening");
	await(link, at_stage, RDMA_CM_EVENT_CONNECT_REQUEST);
	check(rdma_destroy_id(listener), "stop listening");
	establish(link, rdma_accept, private_data);
}

/* Post one work request, and wait for its completion, good or bad. */
void link_send(struct link *link, enum ibv_wr_opcode opcode, const struct bytes *payload)
{
	struct ibv_sge sge = buffer_sge(link, SEND_BUFFER, payload->len);
	struct ibv_send_wr *bad, wr = {
		.wr_id = SEND_BUFFER,
		.sg_list = &sge,
		/* Some devices take an entry of length zero for 2 GiB. */
		.num_sge = payload->len ? 1 : 0,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
	};

	if (payload->len)
		memcpy(buffer(link, SEND_BUFFER), payload->data, payload->len);
	check(ibv_post_send(link->id->qp, &wr, &bad), "post a send");
	link->sending = true;
	await(link, sending_is, false);
}

void link_expect(struct link *link, unsigned long frames)
{
	await(link, has_frames, frames);
}

void link_idle(struct link *link, int ms)
{
	long long deadline = now_ms() + ms;

	while (pump(link, deadline))
		;
}

/* The event ends the process, so the stage is never reached. */
void link_await_hangup(struct link *link)
{
	await(link, at_stage, RDMA_CM_EVENT_DISCONNECTED);
}

/* This can fail only if the other side was quicker, which is as good. */
void link_disconnect(struct link *link)
{
	rdma_disconnect(link->id);
}
