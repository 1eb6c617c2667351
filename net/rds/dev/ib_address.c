// SPDX-License-Identifier: GPL-2.0
/*
 * Which port of which device has an IP address.
 *
 * Binding a CM id would tell too, but the socket layer asks while it holds a
 * lock that CM handlers take. So this goes by the GID tables.
 */
#include <net/addrconf.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>

#include "ib_dev_priv.h"

/* Write @addr and @port, in host order, as the CM takes them. Context: Any. */
void rds_ib_address_to_sockaddr(const struct rds_ib_address *addr, u16 port,
				struct sockaddr_storage *storage)
{
	struct sockaddr_in6 *sin6 = (struct sockaddr_in6 *)storage;
	struct sockaddr_in *sin = (struct sockaddr_in *)storage;

	rdma_gid2ip((struct sockaddr *)storage, (const union ib_gid *)&addr->ip);
	if (storage->ss_family == AF_INET) {
		sin->sin_port = htons(port);
	} else {
		sin6->sin6_port = htons(port);
		sin6->sin6_scope_id = addr->scope;
	}
}

/* Return the IP address in @storage: mapped if IPv4, and zero if there is none. Context: Any. */
struct in6_addr rds_ib_address_ip(const struct sockaddr_storage *storage)
{
	struct in6_addr ip = {};

	rdma_ip2gid((struct sockaddr *)storage, (union ib_gid *)&ip);
	return ip;
}

/* Return the interface that has @addr, held, or NULL. */
static struct net_device *rds_ib_address_get_netdev(const struct rds_ib_address *addr)
{
	struct rdma_dev_addr found = { .net = &init_net };
	struct sockaddr_storage storage;
	struct net_device *ndev;

	if (ipv6_addr_type(&addr->ip) & IPV6_ADDR_LINKLOCAL)
		found.bound_dev_if = addr->scope;
	rds_ib_address_to_sockaddr(addr, 0, &storage);
	if (rdma_translate_ip((struct sockaddr *)&storage, &found))
		return NULL;
	ndev = dev_get_by_index(&init_net, found.bound_dev_if);
	if (IS_ENABLED(CONFIG_IPV6) && ndev && storage.ss_family == AF_INET6 &&
	    !ipv6_chk_addr(&init_net, &addr->ip, ndev, true)) {
		dev_put(ndev);
		return NULL;
	}
	return ndev;
}

static const struct ib_gid_attr *rds_ib_port_gid(const struct rds_ib_address *addr,
						 struct net_device *ndev, struct ib_device *device,
						 u32 port)
{
	const struct ib_gid_attr *attr;
	union ib_gid gid = {};

	if (rdma_protocol_roce(device, port)) {
		memcpy(&gid, &addr->ip, sizeof(gid));
		attr = rdma_find_gid_by_port(device, &gid, IB_GID_TYPE_ROCE_UDP_ENCAP, port, ndev);
		if (!IS_ERR(attr))
			return attr;
		return rdma_find_gid_by_port(device, &gid, IB_GID_TYPE_ROCE, port, ndev);
	}

	/* An iWARP GID is the MAC address, and an IPoIB address ends in the GID. */
	if (rdma_protocol_iwarp(device, port) && ndev->type == ARPHRD_ETHER)
		memcpy(&gid, ndev->dev_addr, ETH_ALEN);
	else if (rdma_protocol_ib(device, port) && ndev->type == ARPHRD_INFINIBAND)
		memcpy(&gid, ndev->dev_addr + ndev->addr_len - sizeof(gid), sizeof(gid));
	else
		return ERR_PTR(-ENODEV);
	return rdma_find_gid_by_port(device, &gid, IB_GID_TYPE_IB, port, NULL);
}

/**
 * rds_ib_address_gid - find the GID behind a local address
 * @addr: the address
 * @device: the device to search
 *
 * Context: Process.
 * Return: the entry, for rdma_put_gid_attr(), or NULL if the device has none.
 */
const struct ib_gid_attr *rds_ib_address_gid(const struct rds_ib_address *addr,
					     struct ib_device *device)
{
	const struct ib_gid_attr *attr = NULL;
	struct net_device *ndev = rds_ib_address_get_netdev(addr);
	u32 port;

	if (!ndev)
		return NULL;
	rdma_for_each_port(device, port) {
		attr = rds_ib_port_gid(addr, ndev, device, port);
		if (!IS_ERR(attr))
			break;
	}
	dev_put(ndev);
	return IS_ERR(attr) ? NULL : attr;
}

/* Return the index of the P_Key of @addr's interface on @gid's port, or 0. Context: Process. */
u16 rds_ib_address_pkey_index(const struct rds_ib_address *addr, const struct ib_gid_attr *gid)
{
	struct rdma_dev_addr link = {};
	struct net_device *ndev;
	u16 index;

	if (!rdma_protocol_ib(gid->device, gid->port_num))
		return 0;
	ndev = rds_ib_address_get_netdev(addr);
	if (!ndev)
		return 0;
	memcpy(link.broadcast, ndev->broadcast, sizeof(link.broadcast));
	dev_put(ndev);
	return ib_find_cached_pkey(gid->device, gid->port_num, ib_addr_get_pkey(&link), &index) ?
	       0 : index;
}
