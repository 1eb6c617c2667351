// SPDX-License-Identifier: GPL-2.0
/* What the transport asks of the socket layer, on a path that no program can hold still. */
#include <kunit/test.h>

#include "ib_conn.h"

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

static struct kunit_case conn_tests[] = {
	KUNIT_CASE(contended_send_is_retried_on_the_paths_workqueue),
	{}
};

static struct kunit_suite conn_suite = {
	.name = "rds_ib_conn",
	.test_cases = conn_tests,
};

kunit_test_suite(conn_suite);
