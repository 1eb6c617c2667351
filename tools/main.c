// SPDX-License-Identifier: GPL-2.0
/* rds-bench measures and checks an RDS transport. This is its command line. */
#include <getopt.h>
#include <netdb.h>
#include <stdlib.h>

#include "commands.h"
#include "meter.h"
#include "util.h"
#include "watchdog.h"

constexpr int OPT_HELP = 'h';
/* getopt_long() returns OPT_PARAM plus the index of a parameter. */
enum { OPT_LOCAL = 256, OPT_PEER, OPT_ONLY, OPT_PARAM };

static const char usage[] =
"Usage: rds-bench serve --local ADDR [--port P] [--transport ib|tcp]\n"
"       rds-bench WORKLOAD --local ADDR [--peer ADDR] [OPTION]...\n"
"       rds-bench qualify --local ADDR --peer ADDR [--only PATTERN]... [OPTION]...\n"
"\n"
"qualify checks data, this host's keys and the main rates against a server, and\n"
"prints pass or fail for each. It resets the connection on its --tos many times.\n"
"It takes --port, --seconds (of each sweep and rate; 0.1 for a quick run),\n"
"--warmup, --buffer, --tos, --verify, --timeout, --seed and --json, and:\n"
"  --only PATTERN  run just the checks whose names match, as in 'dead-*'\n"
"\n"
"Workloads:\n"
"  stream       one-way messages\n"
"  rpc          requests and replies\n"
"  write, read  register a buffer, and have the server RDMA to or from it\n"
"  getmr        RDS_GET_MR and RDS_FREE_MR (no peer)\n"
"  open         socket, bind and close (no peer)\n"
"  first        the first ping on new connections (no server)\n"
"\n"
"Options, with their defaults. Numbers take K and M suffixes.\n"
"  --port P        the server's port (4000)\n"
"  --size N        bytes per operation (64; 8K for write, read and getmr)\n"
"  --reply N       bytes per rpc reply (--size)\n"
"  --depth N       requests in flight per socket (1)\n"
"  --window N      stream messages per acknowledgment (256, at most 1M bytes)\n"
"  --sockets N     socket pairs (1)\n"
"  --iovecs N      pieces of the server's RDMA buffer (1)\n"
"  --seconds S     length of the run (2)\n"
"  --warmup S      unmeasured time before it (0.3)\n"
"  --count N       run exactly N operations instead\n"
"  --buffer BYTES  socket buffers; 0 for the system's default (8M)\n"
"  --tos N         first type of service (0)\n"
"  --lanes N       types of service to spread the sockets over (1)\n"
"  --free once|lazy|invalidate  how keys are released (once)\n"
"  --get-mr        register with RDS_GET_MR, not RDS_CMSG_RDMA_MAP\n"
"  --both-ways     stream in both directions\n"
"  --verify full|sample  check every byte, or 8 in 512 (sample)\n"
"  --survive       count RDMA operations lost to resets, and go on\n"
"  --timeout S     fail after this long without progress (10)\n"
"  --transport ib|tcp  (ib)\n"
"  --seed N        varies the test data (1)\n"
"  --json          print the result as JSON\n";

static const struct option *long_options(void)
{
	static struct option options[PARAM_COUNT + 4] = {
		{ "help", no_argument, nullptr, OPT_HELP },
		{ "local", required_argument, nullptr, OPT_LOCAL },
		{ "peer", required_argument, nullptr, OPT_PEER },
		{ "only", required_argument, nullptr, OPT_ONLY },
	};

	for (size_t i = 1; i < PARAM_COUNT; i++)
		options[i + 3] = (struct option) {
			.name = param_name(i),
			.has_arg = param_is_flag(i) ? no_argument : required_argument,
			.val = OPT_PARAM + (int)i,
		};
	return options;
}

static void resolve(union rdsock_addr *addr, const char *name)
{
	int err = rdsock_resolve(addr, name);

	if (err)
		fail_usage("bad address '%s': %s", name, gai_strerror(err));
}

static void take_option(struct command *cmd, int option)
{
	switch (option) {
	case OPT_HELP:
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	case OPT_LOCAL:
		if (cmd->nr_locals == MAX_LOCALS)
			fail_usage("more than %d local addresses", MAX_LOCALS);
		resolve(&cmd->locals[cmd->nr_locals++], optarg);
		break;
	case OPT_PEER:
		resolve(&cmd->peer, optarg);
		break;
	case OPT_ONLY:
		if (cmd->nr_only == MAX_PATTERNS)
			fail_usage("more than %d patterns", MAX_PATTERNS);
		cmd->only[cmd->nr_only++] = optarg;
		break;
	case '?':
		/* getopt_long() has said what is wrong. */
		exit(EXIT_USAGE);
	default:
		param_parse(&cmd->params, option - OPT_PARAM, optarg);
	}
}

static void check_addresses(const struct command *cmd)
{
	const struct params *p = &cmd->params;

	if (!cmd->nr_locals)
		fail_usage("--local is required");
	if ((p->workload == WORK_SERVE || p->workload == WORK_QUALIFY) && cmd->nr_locals > 1)
		fail_usage("%s takes one --local", workload_name(p));
	if (!workload_is_served(p) && p->workload != WORK_FIRST)
		return;
	if (!cmd->peer.any.sa_family)
		fail_usage("%s needs --peer", workload_name(p));
	for (unsigned int i = 0; i < cmd->nr_locals; i++)
		if (cmd->locals[i].any.sa_family != cmd->peer.any.sa_family)
			fail_usage("--local and --peer must be both IPv4 or both IPv6");
}

static void parse_command(struct command *cmd, int argc, char **argv)
{
	const struct option *options = long_options();
	int option;

	params_init(&cmd->params);
	while ((option = getopt_long(argc, argv, "h", options, nullptr)) != -1)
		take_option(cmd, option);
	if (optind != argc - 1)
		fail_usage("name one workload, 'qualify' or 'serve'");
	param_parse(&cmd->params, PARAM_WORKLOAD, argv[optind]);
	params_complete(&cmd->params);
	check_addresses(cmd);
	if (cmd->nr_only && cmd->params.workload != WORK_QUALIFY)
		fail_usage("--only is for qualify only");
}

static void run_workload(const struct command *cmd)
{
	switch (cmd->params.workload) {
	case WORK_GETMR:
		run_getmr(cmd);
		break;
	case WORK_OPEN:
		run_open(cmd);
		break;
	case WORK_FIRST:
		run_first(cmd);
		break;
	default:
		run_client(cmd);
	}
}

static void measure(const struct command *cmd)
{
	meter_catch_signals();
	watchdog_stage("opening sockets");
	watchdog_start(cmd->params.timeout_ms);
	run_workload(cmd);
	watchdog_stop();
	meter_report(&cmd->params);
}

int main(int argc, char **argv)
{
	static struct command cmd;
	bool passed = true;

	parse_command(&cmd, argc, argv);
	if (cmd.params.workload == WORK_SERVE)
		run_server(&cmd);

	if (cmd.params.workload == WORK_QUALIFY)
		passed = run_qualify(&cmd);
	else
		measure(&cmd);
	if (fflush(stdout) || ferror(stdout))
		fail("writing the result: %m");
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
