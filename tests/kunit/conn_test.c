// SPDX-License-Identifier: GPL-2.0
/* What the transport asks of the socket layer and the CM, at moments that no program can hold. */
#include <kunit/test.h>

#include "cm/ib_cm_priv.h"

static void do_nothing(struct work_struct *work)
{
}

static void contended_send_is_retried_on_the_paths_workqueue(struct kunit *test)
{
	struct rds_conn_path *path = kunit_kzalloc(test, sizeof(*path), GFP_KERNEL);
	struct rds_connection *conn = kunit_kzalloc(test, sizeof(*conn), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, path);
	KUNIT_ASSERT_NOT_NULL(test, conn);
	path->cp_conn = conn;
	/* Among these is the bit that says that another CPU is sending. */
	path->cp_flags = ~0UL;
	INIT_DELAYED_WORK(&path->cp_send_w, do_nothing);
#ifdef RDS_IB_HAVE_PATH_WQ
	path->cp_wq = system_long_wq;
#endif

	rds_ib_path_xmit(path);
	cancel_delayed_work_sync(&path->cp_send_w);
	KUNIT_EXPECT_PTR_EQ(test, path->cp_send_w.wq,
			    __is_defined(RDS_IB_HAVE_PATH_WQ) ? system_long_wq : rds_wq);
}

/* The CM has chosen a device that the transport has let go. */
static void no_route_is_resolved_without_the_device(struct kunit *test)
{
	struct rds_ib_cm_ep *cep = kunit_kzalloc(test, sizeof(*cep), GFP_KERNEL);
	struct ib_device *unused = kunit_kzalloc(test, sizeof(*unused), GFP_KERNEL);
	struct rdma_cm_event event = { .event = RDMA_CM_EVENT_ADDR_RESOLVED };
	struct rds_ib_conn ic = {};

	KUNIT_ASSERT_NOT_NULL(test, cep);
	KUNIT_ASSERT_NOT_NULL(test, unused);
	cep->base.conn = &ic;
	INIT_WORK(&cep->base.stop_work, do_nothing);
	cep->cm_id = rdma_create_id(&init_net, rds_ib_cm_event, cep, RDMA_PS_TCP, IB_QPT_RC);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, cep->cm_id);

	cep->cm_id->device = unused;
	rds_ib_cm_event(cep->cm_id, &event);
	cep->cm_id->device = NULL;
	flush_work(&cep->base.stop_work);
	rdma_destroy_id(cep->cm_id);
	KUNIT_EXPECT_EQ(test, atomic_read(&cep->base.reason), RDS_IB_DEVICE_REMOVED);
}

static void endpoint_never_moves_back(struct kunit *test)
{
	struct rds_ib_conn ic = {};
	struct rds_ib_endpoint ep = { .conn = &ic };

	KUNIT_EXPECT_TRUE(test, rds_ib_endpoint_set_state(&ep, RDS_IB_EP_CONNECTING));
	KUNIT_EXPECT_TRUE(test, rds_ib_endpoint_set_state(&ep, RDS_IB_EP_STOPPING));
	KUNIT_EXPECT_FALSE(test, rds_ib_endpoint_set_state(&ep, RDS_IB_EP_STOPPING));
	KUNIT_EXPECT_FALSE(test, rds_ib_endpoint_set_state(&ep, RDS_IB_EP_ESTABLISHED));
	KUNIT_EXPECT_TRUE(test, rds_ib_endpoint_failed(&ep));
}

#define QUIRKS	GENMASK(31, 16)

static const struct feature_case {
	const char *name;
	u32 protocol;
	enum rdma_driver_id driver;
	bool end_to_end;
	bool has_quirks;
} feature_cases[] = {
	{ "InfiniBand adapter", RDMA_CORE_PORT_IBA_IB, RDMA_DRIVER_MLX5, true, false },
	{ "RoCE adapter", RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP, RDMA_DRIVER_BNXT_RE, true, false },
	{ "iWARP adapter", RDMA_CORE_PORT_IWARP, RDMA_DRIVER_CXGB4, false, false },
	{ "soft-RoCE", RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP, RDMA_DRIVER_RXE, true, true },
	{ "soft-iWARP", RDMA_CORE_PORT_IWARP, RDMA_DRIVER_SIW, false, true },
};

KUNIT_ARRAY_PARAM_DESC(feature, feature_cases, name);

static void only_software_devices_have_quirks(struct kunit *test)
{
	struct ib_device *ib = kunit_kzalloc(test, sizeof(*ib), GFP_KERNEL);
	const struct feature_case *c = test->param_value;
	u32 features;

	KUNIT_ASSERT_NOT_NULL(test, ib);
	ib->port_data = kunit_kcalloc(test, 2, sizeof(*ib->port_data), GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, ib->port_data);
	ib->port_data[1].immutable.core_cap_flags = c->protocol;
	ib->ops.driver_id = c->driver;
	features = rds_ib_device_features(ib);
	KUNIT_EXPECT_EQ(test, !!(features & RDS_IB_CAP_END_TO_END), c->end_to_end);
	KUNIT_EXPECT_EQ(test, !!(features & QUIRKS), c->has_quirks);
}

static struct kunit_case conn_tests[] = {
	KUNIT_CASE(contended_send_is_retried_on_the_paths_workqueue),
	KUNIT_CASE(no_route_is_resolved_without_the_device),
	KUNIT_CASE(endpoint_never_moves_back),
	KUNIT_CASE_PARAM(only_software_devices_have_quirks, feature_gen_params),
	{}
};

static struct kunit_suite conn_suite = {
	.name = "rds_ib_conn",
	.test_cases = conn_tests,
};

kunit_test_suite(conn_suite);
