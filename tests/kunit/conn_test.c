// SPDX-License-Identifier: GPL-2.0
/* What the transport asks of the socket layer and the CM, at moments that no program can hold. */
#include <kunit/test.h>

#include "ib_cm.h"
#include "ib_conn.h"
#include "ib_endpoint.h"

static void do_nothing(struct work_struct *work)
{
}

static void contended_send_is_retried_on_the_paths_workqueue(struct kunit *test)
{
	struct rds_conn_path *path = kunit_kzalloc(test, sizeof(*path), GFP_KERNEL);
	struct rds_connection *conn = kunit_kzalloc(test, sizeof(*conn), GFP_KERNEL);
	struct rds_ib_conn ic = { .path = path };

	KUNIT_ASSERT_NOT_NULL(test, path);
	KUNIT_ASSERT_NOT_NULL(test, conn);
	path->cp_conn = conn;
	/* Among these is the bit that says that another CPU is sending. */
	path->cp_flags = ~0UL;
	INIT_DELAYED_WORK(&path->cp_send_w, do_nothing);
#ifdef RDS_IB_HAVE_PATH_WQ
	path->cp_wq = system_long_wq;
#endif

	rds_ib_conn_send(&ic);
	cancel_delayed_work_sync(&path->cp_send_w);
	KUNIT_EXPECT_PTR_EQ(test, path->cp_send_w.wq,
			    __is_defined(RDS_IB_HAVE_PATH_WQ) ? system_long_wq : rds_wq);
}

/* The CM has chosen a device that the transport has let go. No device stands in for it. */
static void no_route_is_resolved_without_the_device(struct kunit *test)
{
	struct rds_ib_endpoint *ep = kunit_kzalloc(test, sizeof(*ep), GFP_KERNEL);
	struct rdma_cm_event event = { .event = RDMA_CM_EVENT_ADDR_RESOLVED };
	struct rds_ib_conn ic = {};

	KUNIT_ASSERT_NOT_NULL(test, ep);
	ep->conn = &ic;
	init_waitqueue_head(&ep->tx.released);
	INIT_WORK(&ep->stop_work, do_nothing);
	ep->cm_id = rdma_create_id(&init_net, rds_ib_cm_event, ep, RDMA_PS_TCP, IB_QPT_RC);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, ep->cm_id);

	rds_ib_cm_event(ep->cm_id, &event);
	flush_work(&ep->stop_work);
	rdma_destroy_id(ep->cm_id);
	KUNIT_EXPECT_EQ(test, atomic_read(&ep->reason), RDS_IB_DEVICE_REMOVED);
}

static struct kunit_case conn_tests[] = {
	KUNIT_CASE(contended_send_is_retried_on_the_paths_workqueue),
	KUNIT_CASE(no_route_is_resolved_without_the_device),
	{}
};

static struct kunit_suite conn_suite = {
	.name = "rds_ib_conn",
	.test_cases = conn_tests,
};

kunit_test_suite(conn_suite);
