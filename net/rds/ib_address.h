/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _RDS_IB_ADDRESS_H
#define _RDS_IB_ADDRESS_H

#include <linux/in6.h>
#include <rdma/ib_verbs.h>

/* An address of this host or of a peer: IPv4 ones mapped, link-local ones with their interface */
struct rds_ib_address {
	struct in6_addr ip;
	u32 scope;
};

void rds_ib_address_to_sockaddr(const struct rds_ib_address *addr, u16 port,
				struct sockaddr_storage *storage);
struct in6_addr rds_ib_address_ip(const struct sockaddr_storage *storage);
bool rds_ib_address_is(const struct in6_addr *ip, const struct sockaddr_storage *storage);
const struct ib_gid_attr *rds_ib_address_gid(const struct rds_ib_address *addr,
					     struct ib_device *device);

#endif
