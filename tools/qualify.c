// SPDX-License-Identifier: GPL-2.0
/*
 * The qualify command: which checks there are, and running the chosen ones in turn.
 * This host owns the keys, and the server uses them as it is told.
 */
#include <fnmatch.h>

#include "checks.h"
#include "order_client.h"
#include "report.h"

/* Once so many checks in a row have had no answer, the server has gone. */
constexpr unsigned int MOST_UNANSWERED = 3;

/* In which of the ways to register a check runs. */
enum ways { NO_KEYS, MAP_ONLY, BOTH_WAYS };

struct check {
	const char *name;
	void (*run)(struct trial *t);
	int variant;
	enum ways ways;
};

static const struct check checks[] = {
	{ "messages", check_messages, 0, NO_KEYS },
	{ "largest", check_largest, 0, BOTH_WAYS },
	{ "write", check_transfers, ACTION_WRITE, BOTH_WAYS },
	{ "read", check_transfers, ACTION_READ, BOTH_WAYS },
	{ "refill", check_refill, 0, BOTH_WAYS },
	{ "neighbours", check_neighbours, 0, BOTH_WAYS },
	{ "atomics", check_atomics, false, BOTH_WAYS },
	{ "atomics-masked", check_atomics, true, BOTH_WAYS },
	{ "exact", check_exact, 0, BOTH_WAYS },
	{ "pinned", check_pinned, 0, BOTH_WAYS },
	{ "dead-invalidate", check_dead_invalidate, 0, BOTH_WAYS },
	{ "dead-flush", check_dead_flush, 0, BOTH_WAYS },
	{ "dead-close", check_dead_close, 0, BOTH_WAYS },
	{ "dead-exit", check_dead_exit, 0, BOTH_WAYS },
	{ "dead-once-invalidate", check_dead_once_invalidate, 0, BOTH_WAYS },
	{ "dead-once", check_dead_once, 0, BOTH_WAYS },
	{ "dead-free", check_dead_free, 0, BOTH_WAYS },
	{ "alive-resent", check_alive_resent, 0, BOTH_WAYS },
	{ "alive-lane", check_alive_lane, 0, BOTH_WAYS },
	{ "alive-cancel", check_alive_cancel, 0, BOTH_WAYS },
	{ "alive-silent", check_alive_silent, 0, BOTH_WAYS },
	{ "alive-reset", check_alive_reset, 0, BOTH_WAYS },
	{ "not-reissued", check_not_reissued, 0, BOTH_WAYS },
	{ "bystander", check_bystander, 0, BOTH_WAYS },
	{ "rate-stream-64", check_rate, RATE_STREAM, NO_KEYS },
	{ "rate-stream-64k", check_rate, RATE_STREAM_LARGE, NO_KEYS },
	{ "rate-rpc-64", check_rate, RATE_RPC, NO_KEYS },
	{ "rate-rpc-256", check_rate, RATE_RPC_DEEP, NO_KEYS },
	{ "rate-write-8k", check_rate, RATE_WRITE, BOTH_WAYS },
	{ "rate-read-8k", check_rate, RATE_READ, MAP_ONLY },
	{ "rate-write-64k", check_rate, RATE_WRITE_LARGE, MAP_ONLY },
	{ "rate-read-64k", check_rate, RATE_READ_LARGE, MAP_ONLY },
};

/* A check in one way to register, which is a line of the report. */
struct item {
	const struct check *check;
	bool get_mr;
	char name[32];
};

static struct item items[2 * ARRAY_SIZE(checks)];
static size_t nr_items;

static void add_item(const struct check *check, const char *suffix, bool get_mr)
{
	struct item *item = &items[nr_items++];

	*item = (struct item) { .check = check, .get_mr = get_mr };
	snprintf(item->name, sizeof(item->name), "%s%s", check->name, suffix);
}

static void list_items(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		add_item(&checks[i], checks[i].ways == NO_KEYS ? "" : ".map", false);
		if (checks[i].ways == BOTH_WAYS)
			add_item(&checks[i], ".get-mr", true);
	}
}

static bool is_chosen(const struct command *cmd, const struct item *item)
{
	for (unsigned int i = 0; i < cmd->nr_only; i++)
		if (!fnmatch(cmd->only[i], item->name, 0))
			return true;
	return !cmd->nr_only;
}

static void expect_match(const char *pattern)
{
	for (size_t i = 0; i < nr_items; i++)
		if (!fnmatch(pattern, items[i].name, 0))
			return;
	fail_usage("no check matches '%s'", pattern);
}

/* Returns the options that apply to qualify. The checks choose the others. */
static struct params common_params(const struct params *given)
{
	struct params p, two_lanes;

	params_init(&p);
	p.workload = WORK_QUALIFY;
	p.port = given->port;
	p.run_ms = given->run_ms;
	p.warmup_ms = given->warmup_ms < given->run_ms ? given->warmup_ms : given->run_ms;
	p.buffer = given->buffer;
	p.tos = given->tos;
	p.verify = given->verify;
	p.timeout_ms = given->timeout_ms;
	p.seed = given->seed;

	/* One check needs the next type of service too. */
	two_lanes = p;
	two_lanes.lanes = 2;
	params_complete(&two_lanes);
	return p;
}

/* Binding comes first, since it may be what loads the module. */
static void describe_hosts(struct trial *t)
{
	trial_connect(t, 1, 1);
	host_describe(&t->hosts->local, t->cmd.locals);
	server_describe(t->ch, &t->hosts->peer);
}

static struct result run_item(struct trial *t, const struct item *item)
{
	static unsigned int unanswered;
	struct result result;

	if (unanswered == MOST_UNANSWERED)
		return (struct result) {
			.verdict = VERDICT_SKIP,
			.detail = "the server no longer answers",
		};
	t->variant = item->check->variant;
	t->cmd.params.get_mr = item->get_mr;
	result = trial_run(t, item->check->run);
	if (result.connected)
		unanswered = 0;
	else if (result.verdict == VERDICT_FAIL)
		unanswered++;
	return result;
}

bool run_qualify(const struct command *cmd)
{
	struct report report = { .json = cmd->params.json };
	struct trial trial = { .cmd = *cmd, .hosts = alloc_shared(sizeof(struct hosts)) };
	struct result result;

	list_items();
	for (unsigned int i = 0; i < cmd->nr_only; i++)
		expect_match(cmd->only[i]);
	trial.cmd.params = common_params(&cmd->params);

	result = trial_run(&trial, describe_hosts);
	if (result.verdict != VERDICT_PASS)
		fail("%s", result.failure);
	report_begin(&report, trial.hosts);
	for (size_t i = 0; i < nr_items; i++) {
		if (!is_chosen(cmd, &items[i]))
			continue;
		result = run_item(&trial, &items[i]);
		report_check(&report, items[i].name, &result);
	}
	report_end(&report);
	return !report.verdicts[VERDICT_FAIL];
}
