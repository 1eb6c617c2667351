// SPDX-License-Identifier: GPL-2.0
/*
 * An RDMA listener that does for each request what a kernel's protocol would, and then
 * ends it. It can take a while, so that others wait behind it.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/rdma_cm.h>

#define PORT		18634

static unsigned int delay_ms;
module_param(delay_ms, uint, 0444);
MODULE_PARM_DESC(delay_ms, "How long each request takes");

static unsigned int served;
module_param(served, uint, 0444);
MODULE_PARM_DESC(served, "How many requests it has finished with");

static struct rdma_cm_id *listener;

static void accept_and_drain(struct rdma_cm_id *id, struct ib_pd *pd)
{
	struct ib_cq *cq = ib_alloc_cq(id->device, NULL, 4, 0, IB_POLL_WORKQUEUE);
	struct rdma_conn_param param = { .responder_resources = 1 };
	struct ib_qp_init_attr attr = {
		.qp_type = IB_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	if (IS_ERR(cq))
		return;
	if (!rdma_create_qp(id, pd, &attr)) {
		rdma_accept(id, &param);
		ib_drain_rq(id->qp);
		rdma_destroy_qp(id);
	}
	ib_free_cq(cq);
}

static int serve(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct ib_pd *pd;
	struct ib_mr *mr;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	msleep(delay_ms);
	pd = ib_alloc_pd(id->device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 16);
	if (!IS_ERR(mr))
		ib_dereg_mr(mr);
	/* On iWARP, a handler cannot end a connection that it has accepted. */
	if (rdma_cap_ib_cm(id->device, id->port_num))
		accept_and_drain(id, pd);
	ib_dealloc_pd(pd);
	served++;
	return -ECONNREFUSED;
}

static int __init slow_listener_init(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	int ret;

	listener = rdma_create_id(&init_net, serve, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(listener))
		return PTR_ERR(listener);
	ret = rdma_bind_addr(listener, (struct sockaddr *)&any) ?: rdma_listen(listener, 128);
	if (ret)
		rdma_destroy_id(listener);
	return ret;
}
module_init(slow_listener_init);

static void __exit slow_listener_exit(void)
{
	rdma_destroy_id(listener);
}
module_exit(slow_listener_exit);

MODULE_DESCRIPTION("A slow RDMA listener, for tests");
MODULE_LICENSE("GPL");
