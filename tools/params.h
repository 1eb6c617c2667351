/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_PARAMS_H
#define TOOLS_PARAMS_H

#include <stddef.h>

#include <linux/types.h>

constexpr unsigned int MAX_SOCKETS = 1024;
constexpr unsigned int MAX_IOVECS = 1024;

/* The numbers travel in a hello, so a new one goes at the end. */
enum workload : __u64 {
	WORK_STREAM,
	WORK_RPC,
	WORK_WRITE,
	WORK_READ,
	WORK_GETMR,
	WORK_OPEN,
	WORK_FIRST,
	WORK_SERVE,
	WORK_QUALIFY,
};

enum free_mode : __u64 { FREE_ONCE, FREE_LAZY, FREE_INVALIDATE };
enum verify_mode : __u64 { VERIFY_SAMPLE, VERIFY_FULL };
enum transport : __u64 { TRANSPORT_IB, TRANSPORT_TCP };

/* One field per option, each a __u64 underneath so that a table can describe them. */
struct params {
	enum workload workload;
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
	enum free_mode free;
	__u64 get_mr;
	__u64 both_ways;
	enum verify_mode verify;
	__u64 survive;
	__u64 timeout_ms;
	enum transport transport;
	__u64 seed;
	__u64 json;
};

/* Parameters are numbered from 0. All but the workload are options. */
enum { PARAM_WORKLOAD };
constexpr size_t PARAM_COUNT = sizeof(struct params) / sizeof(__u64);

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
