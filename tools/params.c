// SPDX-License-Identifier: GPL-2.0
/*
 * The parameters of a run. One table gives their names, ranges and defaults, so
 * the server holds what arrives to the same rules as the command line.
 */
#include <ctype.h>
#include <endian.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

#include "params.h"
#include "util.h"

constexpr __u64 YEAR_MS = 365ULL * 24 * 3600 * 1000;
constexpr __u64 UNLIMITED = ~0ULL >> 2;
constexpr __u64 UNSET = ~0ULL;

constexpr int MAX_TOS = 255;
constexpr __u64 MAX_RDMA_MEMORY = 2048ULL * MIB;
constexpr __u64 WINDOW_MESSAGES = 256;
constexpr __u64 WINDOW_BYTES = MIB;

/* Buffer space for acknowledgments and other notes among the data. */
constexpr __u64 NOTE_RESERVE = 256;
/* The same for each RDMA operation: a reply, and word that it was dropped. */
constexpr __u64 RDMA_NOTE_BYTES = 32;

/* Qualify's checks leave the server without a message for over a second. */
constexpr __u64 MIN_QUALIFY_TIMEOUT_MS = 2000;

enum kind { NUMBER, SECONDS, FLAG, CHOICE };

struct param {
	const char *name;
	size_t offset;
	enum kind kind;
	__u64 initial, min, max;
	const char *const *choices;
};

static const char *const workloads[] = {
	"stream", "rpc", "write", "read", "getmr", "open", "first", "serve", "qualify",
};

static const char *const free_modes[] = { "once", "lazy", "invalidate" };
static const char *const verify_modes[] = { "sample", "full" };
static const char *const transports[] = { "ib", "tcp" };

#define AT(field)	offsetof(struct params, field)

static const struct param table[] = {
	{ "workload", AT(workload), CHOICE, 0, 0, WORK_QUALIFY, workloads },
	{ "port", AT(port), NUMBER, 4000, 2, 65535, nullptr },
	{ "size", AT(size), NUMBER, UNSET, 0, MIB, nullptr },
	{ "reply", AT(reply), NUMBER, UNSET, 0, MIB, nullptr },
	{ "depth", AT(depth), NUMBER, 1, 1, 65535, nullptr },
	{ "window", AT(window), NUMBER, UNSET, 1, 65535, nullptr },
	{ "sockets", AT(sockets), NUMBER, 1, 1, MAX_SOCKETS, nullptr },
	{ "iovecs", AT(iovecs), NUMBER, 1, 1, MAX_IOVECS, nullptr },
	{ "seconds", AT(run_ms), SECONDS, 2000, 1, YEAR_MS, nullptr },
	{ "count", AT(count), NUMBER, 0, 1, UNLIMITED, nullptr },
	{ "warmup", AT(warmup_ms), SECONDS, 300, 0, YEAR_MS, nullptr },
	{ "buffer", AT(buffer), NUMBER, 8 * MIB, 0, 512 * MIB, nullptr },
	{ "tos", AT(tos), NUMBER, 0, 0, MAX_TOS, nullptr },
	{ "lanes", AT(lanes), NUMBER, 1, 1, MAX_TOS + 1, nullptr },
	{ "free", AT(free), CHOICE, FREE_ONCE, 0, FREE_INVALIDATE, free_modes },
	{ "get-mr", AT(get_mr), FLAG, 0, 0, 1, nullptr },
	{ "both-ways", AT(both_ways), FLAG, 0, 0, 1, nullptr },
	{ "verify", AT(verify), CHOICE, VERIFY_SAMPLE, 0, VERIFY_FULL, verify_modes },
	{ "survive", AT(survive), FLAG, 0, 0, 1, nullptr },
	{ "timeout", AT(timeout_ms), SECONDS, 10000, 100, YEAR_MS, nullptr },
	{ "transport", AT(transport), CHOICE, TRANSPORT_IB, 0, TRANSPORT_TCP, transports },
	{ "seed", AT(seed), NUMBER, 1, 0, UNLIMITED, nullptr },
	{ "json", AT(json), FLAG, 0, 0, 1, nullptr },
};

static_assert(ARRAY_SIZE(table) == PARAM_COUNT, "a parameter has no entry");

static __u64 get(const struct params *p, size_t index)
{
	return *(const __u64 *)((const char *)p + table[index].offset);
}

static void set(struct params *p, size_t index, __u64 value)
{
	*(__u64 *)((char *)p + table[index].offset) = value;
}

const char *param_name(size_t index)
{
	return table[index].name;
}

bool param_is_flag(size_t index)
{
	return table[index].kind == FLAG;
}

/* The parsers return UNSET, which is outside every range, for bad text. */
static __u64 parse_number(const char *text)
{
	__u64 value, unit = 1;
	char *end;

	if (!isdigit((unsigned char)*text))
		return UNSET;
	value = strtoull(text, &end, 10);
	if (*end == 'K' || *end == 'k')
		unit = KIB;
	else if (*end == 'M' || *end == 'm')
		unit = MIB;
	if (unit > 1)
		end++;
	if (*end || ckd_mul(&value, value, unit))
		return UNSET;
	return value;
}

static __u64 parse_seconds(const char *text)
{
	char *end;
	double ms = strtod(text, &end) * 1000;

	if (end != text && !*end && ms >= 0 && ms <= YEAR_MS)
		return (__u64)(ms + 0.5); /* NOLINT(bugprone-incorrect-roundings): not negative */
	return UNSET;
}

static __u64 parse_choice(const struct param *param, const char *text)
{
	for (__u64 i = 0; i <= param->max; i++)
		if (!strcmp(text, param->choices[i]))
			return i;
	return UNSET;
}

static __u64 parse(const struct param *param, const char *text)
{
	switch (param->kind) {
	case NUMBER:
		return parse_number(text);
	case SECONDS:
		return parse_seconds(text);
	case CHOICE:
		return parse_choice(param, text);
	default:
		return true;
	}
}

static bool in_range(const struct param *param, __u64 value)
{
	return value >= param->min && value <= param->max;
}

void param_parse(struct params *p, size_t index, const char *text)
{
	const struct param *param = &table[index];
	__u64 value = parse(param, text);

	set(p, index, value);
	if (in_range(param, value))
		return;
	if (index == PARAM_WORKLOAD)
		fail_usage("unknown workload '%s'", text);
	if (param->kind == CHOICE)
		fail_usage("--%s does not take '%s'", param->name, text);
	if (param->kind == SECONDS)
		fail_usage("--%s takes %g to %llu seconds, not '%s'", param->name,
			   param->min / 1000.0, param->max / 1000, text);
	fail_usage("--%s takes a number from %llu to %llu, not '%s'",
		   param->name, param->min, param->max, text);
}

void params_init(struct params *p)
{
	for (size_t i = 0; i < PARAM_COUNT; i++)
		set(p, i, table[i].initial);
}

static bool registers_memory(const struct params *p)
{
	return workload_is_rdma(p) || p->workload == WORK_GETMR;
}

static void derive_defaults(struct params *p)
{
	/* Its sessions change the size as they go, so they need room for any. */
	if (p->workload == WORK_QUALIFY)
		p->size = MIB;
	if (p->size == UNSET)
		p->size = registers_memory(p) ? 8 * KIB : 64;
	if (p->reply == UNSET || p->workload != WORK_RPC)
		p->reply = p->size;
	if (p->window == UNSET)
		p->window = p->size < WINDOW_BYTES / WINDOW_MESSAGES ?
			    WINDOW_MESSAGES : WINDOW_BYTES / p->size;
	if (p->workload == WORK_FIRST && !p->count)
		p->count = 20;
}

static void check_qualify(const struct params *p)
{
	if (p->transport != TRANSPORT_IB)
		fail_usage("qualify is for --transport ib only");
	if (p->timeout_ms < MIN_QUALIFY_TIMEOUT_MS)
		fail_usage("qualify needs a --timeout of at least %llu seconds",
			   MIN_QUALIFY_TIMEOUT_MS / 1000);
}

static void check_combination(const struct params *p)
{
	__u64 lanes = p->workload == WORK_FIRST ? p->count : p->lanes;

	if (p->tos + lanes - 1 > MAX_TOS)
		fail_usage("%llu lanes from TOS %llu on go past TOS %d",
			   lanes, p->tos, MAX_TOS);
	if (p->workload == WORK_QUALIFY)
		check_qualify(p);
	if (p->both_ways && p->workload != WORK_STREAM)
		fail_usage("--both-ways is for streams only");
	if (registers_memory(p) && !p->size)
		fail_usage("%s needs a --size of at least 1", workload_name(p));
	if (!workload_is_rdma(p))
		return;
	if (p->iovecs > p->size)
		fail_usage("--iovecs must not exceed --size");
	if (p->sockets * p->depth * (p->size + 4 * KIB) > MAX_RDMA_MEMORY)
		fail_usage("--sockets, --depth and --size need over %llu MiB",
			   MAX_RDMA_MEMORY / MIB);
}

void params_complete(struct params *p)
{
	for (size_t i = 0; i < PARAM_COUNT; i++)
		if (get(p, i) != table[i].initial && !in_range(&table[i], get(p, i)))
			fail_usage("%s is out of range", table[i].name);
	derive_defaults(p);
	check_combination(p);
}

/* Never less than 1, whatever @high is. */
static __u64 limit_count(__u64 value, __u64 high)
{
	if (value > high)
		value = high;
	return value ? value : 1;
}

/*
 * While all that is in flight fits the receiver's buffer, its port is never
 * congested. A blocking send then waits for the transport alone, never for the
 * other program, so the two cannot deadlock.
 */
void params_fit(struct params *p, __u64 capacity)
{
	__u64 bytes = p->size > p->reply ? p->size : p->reply;
	__u64 room;

	if (workload_is_rdma(p) || p->workload == WORK_QUALIFY)
		bytes = RDMA_NOTE_BYTES;
	if (bytes > capacity)
		fail_usage("a message of %llu bytes exceeds the socket buffer of %llu",
			   bytes, capacity);

	room = capacity > NOTE_RESERVE ? capacity - NOTE_RESERVE : 0;
	room /= bytes ? bytes : 1;
	if (p->workload == WORK_STREAM) {
		p->window = limit_count(p->window, room / 2);
		p->depth = 2 * p->window;
	}
	p->depth = limit_count(p->depth, room);
}

void params_encode(const struct params *p, __be64 wire[PARAM_COUNT])
{
	for (size_t i = 0; i < PARAM_COUNT; i++)
		wire[i] = htobe64(get(p, i));
}

void params_decode(struct params *p, const __be64 wire[PARAM_COUNT])
{
	for (size_t i = 0; i < PARAM_COUNT; i++)
		set(p, i, be64toh(wire[i]));
}

const char *workload_name(const struct params *p)
{
	return workloads[p->workload];
}

bool workload_is_rdma(const struct params *p)
{
	return p->workload == WORK_WRITE || p->workload == WORK_READ;
}

bool workload_is_served(const struct params *p)
{
	return p->workload == WORK_STREAM || p->workload == WORK_RPC ||
	       p->workload == WORK_QUALIFY || workload_is_rdma(p);
}
