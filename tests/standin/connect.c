// SPDX-License-Identifier: GPL-2.0
/*
 * Connecting on iWARP. An adapter's iw_connect returns at once and reports by an event,
 * whereas siw's blocks until TCP has connected. So that runs in a worker here.
 */
#include <rdma/ib_addr.h>
#include <rdma/iw_cm.h>

#include "standin.h"

struct standin_connect {
	struct work_struct work;
	struct iw_cm_id *id;
	struct iw_cm_conn_param param;
	u8 private_data[];
};

static bool standin_is_to_itself(struct iw_cm_id *id)
{
	union ib_gid from = {}, to = {};

	rdma_ip2gid((struct sockaddr *)&id->local_addr, &from);
	rdma_ip2gid((struct sockaddr *)&id->remote_addr, &to);
	return !memcmp(&from, &to, sizeof(from));
}

static void standin_connect_worker(struct work_struct *work)
{
	struct standin_connect *connect = container_of(work, struct standin_connect, work);
	struct iw_cm_id *id = connect->id;
	struct standin_device *dev = standin_of(id->device);
	struct iw_cm_event reply = {
		.event = IW_CM_EVENT_CONNECT_REPLY,
		.status = -ETIMEDOUT,
		.local_addr = id->local_addr,
		.remote_addr = id->remote_addr,
	};

	if (!standin_has(dev, STANDIN_NO_LOOPBACK) || !standin_is_to_itself(id))
		reply.status = dev->real.iw_connect(id, &connect->param);
	if (reply.status)
		id->event_handler(id, &reply);
	id->rem_ref(id);
	kfree(connect);
}

static int standin_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct standin_connect *connect;

	if (id->remote_addr.ss_family != AF_INET &&
	    standin_has(standin_of(id->device), STANDIN_IPV4_ONLY))
		return -EAFNOSUPPORT;
	connect = kmalloc(struct_size(connect, private_data, param->private_data_len), GFP_KERNEL);
	if (!connect)
		return -ENOMEM;
	connect->id = id;
	connect->param = *param;
	connect->param.private_data = connect->private_data;
	memcpy(connect->private_data, param->private_data, param->private_data_len);
	id->add_ref(id);
	INIT_WORK(&connect->work, standin_connect_worker);
	queue_work(system_long_wq, &connect->work);
	return 0;
}

void standin_wrap_connect(struct ib_device_ops *ops)
{
	if (ops->iw_connect)
		ops->iw_connect = standin_connect;
}
