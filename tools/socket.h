/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_SOCKET_H
#define TOOLS_SOCKET_H

#include "params.h"
#include "rdsock.h"

/* Returns socket number @index of the run, bound and with its TOS, or exits. */
[[nodiscard]]
int open_socket(const struct params *p, const union rdsock_addr *local,
		unsigned int index);
/* Waits for the answer to a ping, and discards whatever comes before it. */
void await_pong(int fd);

#endif
