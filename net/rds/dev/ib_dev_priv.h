/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the device layer share among themselves. */
#ifndef _RDS_IB_DEV_PRIV_H
#define _RDS_IB_DEV_PRIV_H

#include "ib_dev.h"

int rds_ib_caps_read(struct rds_ib_caps *caps, struct ib_device *ib);
u32 rds_ib_caps_read_gbps(struct ib_device *ib);
const struct ib_gid_attr *rds_ib_address_gid(const struct rds_ib_address *addr,
					     struct ib_device *device);
u16 rds_ib_address_pkey_index(const struct rds_ib_address *addr, const struct ib_gid_attr *gid);
bool rds_ib_inject_flush_must_sleep(const struct ib_qp *qp);
void rds_ib_inject_flush(struct ib_qp *qp, bool may_sleep);

/* A loopback QP that has not completed a request in this time is destroyed. */
#define RDS_IB_LOOPBACK_TIMEOUT	(5 * HZ)

void rds_ib_loopback_init(struct rds_ib_device *dev);
void rds_ib_loopback_close(struct rds_ib_device *dev);

struct rds_ib_loopback_qp *rds_ib_loopback_qp_create(struct rds_ib_device *dev,
						     const struct rds_ib_address *addr);
int rds_ib_loopback_qp_run(struct rds_ib_loopback_qp *lqp, struct ib_send_wr *first);
int rds_ib_loopback_qp_post(struct rds_ib_loopback_qp *lqp, struct ib_send_wr *first,
			    struct rds_ib_loopback_req *req);
bool rds_ib_loopback_qp_is_busy(struct rds_ib_loopback_qp *lqp, bool *overdue);
bool rds_ib_loopback_qp_has_failed(const struct rds_ib_loopback_qp *lqp);
void rds_ib_loopback_qp_destroy(struct rds_ib_loopback_qp *lqp);

/**
 * struct rds_ib_loopback_cm - a connection from a device to itself, made by the CM
 * @pd: of both QPs
 * @attr: of both QPs
 * @own: the address of both
 * @work: connects them
 * @result: how that has ended
 * @active: the id that connects; its QP is the one to post on
 * @passive: the id that accepts; set by the listener's handler
 * @event_came: completed for each event of @active
 * @event: the latest of them
 */
struct rds_ib_loopback_cm {
	struct ib_pd *pd;
	struct ib_qp_init_attr attr;
	struct sockaddr_storage own;
	struct work_struct work;
	int result;
	struct rdma_cm_id *active;
	struct rdma_cm_id *passive;
	struct completion event_came;
	enum rdma_cm_event_type event;
};

int rds_ib_loopback_cm_connect(struct rds_ib_loopback_cm *cm, struct ib_pd *pd,
			       const struct ib_qp_init_attr *attr,
			       const struct rds_ib_address *addr);
void rds_ib_loopback_cm_close(struct rds_ib_loopback_cm *cm);

#endif
