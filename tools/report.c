// SPDX-License-Identifier: GPL-2.0
/*
 * Prints what qualify has found, as text or as JSON. What comes from sysfs or from the
 * peer has already been made printable, by host_clean() or by fail().
 */
#include "report.h"

static const char *const fact_names[HOST_FACTS] = {
	[HOST_ADDRESS] = "address",
	[HOST_KERNEL] = "kernel",
	[HOST_DEVICE] = "device",
	[HOST_DRIVER] = "driver",
	[HOST_DRIVER_VERSION] = "driver_version",
	[HOST_FIRMWARE] = "firmware",
	[HOST_MODULE] = "module",
	[HOST_MODULE_VERSION] = "module_version",
};

static const char *const verdict_names[VERDICTS] = {
	[VERDICT_FAIL] = "fail",
	[VERDICT_PASS] = "pass",
	[VERDICT_UNSUPPORTED] = "unsupported",
	[VERDICT_SKIP] = "skip",
};

/* Prints a member whose value is @text, or null if that is empty. */
static void json_text(const char *before, const char *name, const char *text)
{
	printf("%s\"%s\":", before, name);
	if (!*text) {
		fputs("null", stdout);
		return;
	}
	putchar('"');
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		putchar(*text);
	}
	putchar('"');
}

static void json_host(const char *name, const struct host *host)
{
	printf("\"%s\":", name);
	for (int i = 0; i < HOST_FACTS; i++)
		json_text(i ? "," : "{", fact_names[i], host->facts[i]);
	fputs("},", stdout);
}

static const char *fact_or_dash(const struct host *host, int fact)
{
	return *host->facts[fact] ? host->facts[fact] : "-";
}

void report_begin(const struct report *report, const struct hosts *hosts)
{
	if (report->json) {
		putchar('{');
		json_host("local", &hosts->local);
		json_host("peer", &hosts->peer);
		fputs("\"checks\":[", stdout);
		return;
	}
	printf("%-15s %-31s %s\n", "", "local (owns the keys)", "peer");
	for (int i = 0; i < HOST_FACTS; i++)
		printf("%-15s %-31s %s\n", fact_names[i], fact_or_dash(&hosts->local, i),
		       fact_or_dash(&hosts->peer, i));
	putchar('\n');
}

static void json_figures(const struct result *result)
{
	const struct rate *rate = &result->rate;

	printf(",\"seconds\":%.3f", result->seconds);
	if (result->largest_region)
		printf(",\"bytes\":%llu", result->largest_region);
	if (rate->seconds > 0)
		printf(",\"ops_per_s\":%.2f,\"mib_per_s\":%.3f,\"p50_us\":%.1f,\"p99_us\":%.1f",
		       rate->ops_per_s, rate->mib_per_s, rate->p50_us, rate->p99_us);
}

void report_check(struct report *report, const char *name, const struct result *result)
{
	const char *detail = result->verdict == VERDICT_FAIL ? result->failure : result->detail;
	const char *verdict = verdict_names[result->verdict];

	if (report->json) {
		json_text(report->checks ? ",{" : "{", "name", name);
		json_text(",", "result", verdict);
		json_text(",", "detail", detail);
		json_figures(result);
		putchar('}');
	} else if (*detail) {
		printf("%-11s %-28s %s\n", verdict, name, detail);
	} else {
		printf("%-11s %s\n", verdict, name);
	}
	report->checks++;
	report->verdicts[result->verdict]++;
}

void report_end(const struct report *report)
{
	const unsigned int *count = report->verdicts;
	bool failed = count[VERDICT_FAIL];

	if (report->json)
		printf("],\"result\":\"%s\"}\n", failed ? "fail" : "pass");
	else
		printf("\n%s: %u passed, %u failed, %u not supported, %u skipped\n",
		       failed ? "FAIL" : "PASS", count[VERDICT_PASS], count[VERDICT_FAIL],
		       count[VERDICT_UNSUPPORTED], count[VERDICT_SKIP]);
}
