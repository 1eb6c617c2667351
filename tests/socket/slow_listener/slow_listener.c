// SPDX-License-Identifier: GPL-2.0
/* An RDMA listener that takes a while to refuse each request, so that others wait behind it. */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/rdma_cm.h>

#define PORT		18634
#define DELAY_MS	2000

static struct rdma_cm_id *listener;

static int refuse_slowly(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	msleep(DELAY_MS);
	return -ECONNREFUSED;
}

static int __init slow_listener_init(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	int ret;

	listener = rdma_create_id(&init_net, refuse_slowly, NULL, RDMA_PS_TCP, IB_QPT_RC);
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
