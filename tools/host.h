/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_HOST_H
#define TOOLS_HOST_H

#include "rdsock.h"

constexpr size_t HOST_TEXT_MAX = 96;

enum host_fact {
	HOST_ADDRESS,
	HOST_KERNEL,
	HOST_DEVICE,
	HOST_DRIVER,
	HOST_DRIVER_VERSION,
	HOST_FIRMWARE,
	HOST_MODULE,
	HOST_MODULE_VERSION,
	HOST_FACTS,
};

/* What a host runs. It travels as it is. A fact that is not known is empty. */
struct host {
	char facts[HOST_FACTS][HOST_TEXT_MAX];
};

/* Describes this host and the RDMA device that has @addr. */
void host_describe(struct host *host, const union rdsock_addr *addr);
/* Makes each fact a string of printable text. */
void host_clean(struct host *host);
/* Whether the host runs rds-fastreg. Version 0.1 behaves as stock, and does not count. */
bool host_is_ours(const struct host *host);

/* Returns this host's net.rds.ib.mr_grace_ms, or -1 if its module has none. */
long host_grace_ms(void);
/* Returns this process's VmPin in KiB, or exits. */
long host_pinned_kib(void);
/* Returns how many regions all programs have registered so far. @fd is any RDS socket. */
__u64 host_registrations(int fd);

#endif
