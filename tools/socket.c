// SPDX-License-Identifier: GPL-2.0
/* Calls on a socket that are repeated until they succeed, or end the run. */
#include <errno.h>

#include "socket.h"
#include "util.h"
#include "watchdog.h"

int open_socket(const struct params *p, const union rdsock_addr *local,
		unsigned int index)
{
	const struct rdsock_config config = {
		.transport = p->transport == TRANSPORT_TCP ? RDS_TRANS_TCP :
							     RDS_TRANS_IB,
		.tos = p->tos + index % p->lanes,
		.buffer = (int)p->buffer,
	};
	const char *step;
	int fd;

	while ((fd = rdsock_open(local, &config, &step)) < 0) {
		if (errno == ENOPROTOOPT)
			fail("%s: the transport is not loaded or has no such address",
			     step);
		retry_or_fail(step);
	}
	watchdog_feed();
	return fd;
}

void await_pong(int fd)
{
	int pong;

	while ((pong = rdsock_take_pong(fd)) != 1)
		if (pong < 0)
			retry_or_fail("receive");
}
