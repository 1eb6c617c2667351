/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_CLIENT_H
#define TOOLS_CLIENT_H

#include "commands.h"
#include "session.h"

/* Returns the process's one session, with all its channels joined, or exits. */
struct session *client_connect(const struct command *cmd);
/* Runs the workload, and leaves the result in the meter once the server has confirmed. */
void client_measure(struct session *s);
/* Lets the server end its side of the session. */
void client_leave(void);

#endif
