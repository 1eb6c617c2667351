/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SHIM_NET_IPV6_H
#define SHIM_NET_IPV6_H

#include "../kernel.h"

static inline void ipv6_addr_set_v4mapped(__be32 ipv4, struct in6_addr *addr)
{
	*addr = (struct in6_addr){ .s6_addr = { [10] = 0xff, 0xff } };
	addr->s6_addr32[3] = ipv4;
}

static inline bool ipv6_addr_equal(const struct in6_addr *a, const struct in6_addr *b)
{
	return IN6_ARE_ADDR_EQUAL(a, b);
}

static inline bool ipv6_addr_v4mapped(const struct in6_addr *addr)
{
	return IN6_IS_ADDR_V4MAPPED(addr);
}

#endif
