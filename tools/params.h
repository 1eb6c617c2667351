/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_PARAMS_H
#define TOOLS_PARAMS_H

#include <stdbool.h>
#include <stddef.h>

#include <linux/types.h>

#define MAX_SOCKETS	1024
#define MAX_IOVECS	1024

enum workload {
	WORK_STREAM,
	WORK_RPC,
	WORK_WRITE,
	WORK_READ,
	WORK_GETMR,
	WORK_OPEN,
	WORK_FIRST,
	WORK_SERVE,
};

enum free_mode { FREE_ONCE, FREE_LAZY, FREE_INVALIDATE };
enum verify_mode { VERIFY_SAMPLE, VERIFY_FULL };
enum transport { TRANSPORT_IB, TRANSPORT_TCP };

/* One field per option, all of one type so that a table can describe them. */
struct params {
	__u64 workload;
	__u64 port;
	__u64 size;
	__u64 reply;
	__u64 depth;
	__u64 window;
	__u64 sockets;
	__u64 iovecs;
	__u64 run_ms;
	__u64 count;		/* 0 for a timed run */
	__u64 warmup_ms;
	__u64 buffer;
	__u64 tos;
	__u64 lanes;
	__u64 free;
	__u64 get_mr;
	__u64 both_ways;
	__u64 verify;
	__u64 survive;
	__u64 timeout_ms;
	__u64 transport;
	__u64 seed;
	__u64 json;
};

/* Parameters are numbered from 0. All but the workload are options. */
#define PARAM_WORKLOAD	0
#define PARAM_COUNT	(sizeof(struct params) / sizeof(__u64))

const char *param_name(size_t index);
bool param_is_flag(size_t index);
/* Sets a parameter from the command line, or exits. */
void param_parse(struct params *p, size_t index, const char *text);

void params_init(struct params *p);
/* Fills in defaults that depend on other values; exits if any is unusable. */
void params_complete(struct params *p);
/* Shrinks what is in flight to fit buffers of @capacity bytes, or exits. */
void params_fit(struct params *p, __u64 capacity);

void params_encode(const struct params *p, __be64 wire[PARAM_COUNT]);
void params_decode(struct params *p, const __be64 wire[PARAM_COUNT]);

const char *workload_name(const struct params *p);
bool workload_is_rdma(const struct params *p);
/* Whether the workload is a session with "rds-bench serve". */
bool workload_is_served(const struct params *p);

#endif
