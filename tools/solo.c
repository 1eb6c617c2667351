// SPDX-License-Identifier: GPL-2.0
/* The workloads that need no server: getmr, open and first. */
#include <unistd.h>

#include "commands.h"
#include "meter.h"
#include "socket.h"
#include "util.h"
#include "watchdog.h"

/* Whether operation number @done, counting from 0, is to be run. */
static bool keep_going(const struct params *p, __u64 done)
{
	watchdog_feed();
	watchdog_poll();
	if (p->count && done == p->count)
		meter_stop();
	return meter_running();
}

void run_getmr(const struct command *cmd)
{
	const struct params *p = &cmd->params;
	int fd = open_socket(p, cmd->locals, 0);
	struct rds_get_mr_args region;
	rds_rdma_cookie_t cookie = 0;

	region = rdsock_region(alloc_pages(p->size), p->size, &cookie,
			       RDS_RDMA_READWRITE);
	meter_start(p, false);
	for (__u64 i = 0; keep_going(p, i); i++) {
		__u64 began = meter_begin();

		while (rdsock_get_mr(fd, &region))
			retry_or_fail("RDS_GET_MR");
		if (rdsock_free_mr(fd, cookie, p->free == FREE_INVALIDATE))
			fail("RDS_FREE_MR: %m");
		meter_end(began);
	}
	close(fd);
}

void run_open(const struct command *cmd)
{
	struct params p = cmd->params;

	p.buffer = 0;
	meter_start(&p, false);
	for (__u64 i = 0; keep_going(&p, i); i++) {
		__u64 began = meter_begin();

		close(open_socket(&p, cmd->locals, 0));
		meter_end(began);
	}
}

void run_first(const struct command *cmd)
{
	struct params p = cmd->params;

	p.buffer = 0;
	p.lanes = p.count;
	meter_start(&p, true);
	for (__u64 i = 0; keep_going(&p, i); i++) {
		int fd = open_socket(&p, cmd->locals, i);
		__u64 began = meter_begin();

		while (rdsock_ping(fd, &cmd->peer, nullptr, 0) < 0)
			retry_or_fail("ping");
		await_pong(fd);
		meter_end(began);
		close(fd);
	}
}
