/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

#include "params.h"
#include "rdsock.h"

constexpr int MAX_LOCALS = 256;

struct command {
	struct params params;
	union rdsock_addr locals[MAX_LOCALS];
	unsigned int nr_locals;
	union rdsock_addr peer;
};

[[noreturn]] void run_server(const struct command *cmd);

/* These leave their results in the meter. */
void run_client(const struct command *cmd);
void run_getmr(const struct command *cmd);
void run_open(const struct command *cmd);
void run_first(const struct command *cmd);

#endif
