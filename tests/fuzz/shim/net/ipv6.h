/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SHIM_NET_IPV6_H
#define SHIM_NET_IPV6_H

#include "../kernel.h"

static inline void ipv6_addr_set_v4mapped(__be32 ipv4, struct in6_addr *addr)
{
	*addr = (struct in6_addr){ .s6_addr = { [10] = 0xff, 0xff } };
	addr->s6_addr32[3] = ipv4;
}

#endif
