/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

#include "params.h"
#include "rdsock.h"

constexpr int MAX_LOCALS = 256;
constexpr int MAX_PATTERNS = 64;

struct command {
	struct params params;
	union rdsock_addr locals[MAX_LOCALS];
	unsigned int nr_locals;
	union rdsock_addr peer;
	const char *only[MAX_PATTERNS];	/* the checks that qualify is to run */
	unsigned int nr_only;
};

[[noreturn]] void run_server(const struct command *cmd);
/* Prints its own report, and returns false if a check has failed. */
[[nodiscard]] bool run_qualify(const struct command *cmd);

/* These leave their results in the meter. */
void run_client(const struct command *cmd);
void run_getmr(const struct command *cmd);
void run_open(const struct command *cmd);
void run_first(const struct command *cmd);

#endif
