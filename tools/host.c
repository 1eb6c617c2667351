// SPDX-License-Identifier: GPL-2.0
/* What the kernel says about this host, its RDMA device and its transport. */
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "host.h"
#include "util.h"

#define DEVICES		"/sys/class/infiniband/"

static const char our_name[] = "rds-fastreg";

static void set_fact(char *fact, const char *text)
{
	snprintf(fact, HOST_TEXT_MAX, "%.*s", (int)HOST_TEXT_MAX - 1, text);
}

/* Finds the first line that starts with @prefix, and keeps the rest of it. */
static bool read_line(char *fact, const char *path, const char *prefix)
{
	FILE *file = fopen(path, "r");
	char line[HOST_TEXT_MAX];
	bool found = false;

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, prefix, strlen(prefix));
	if (found) {
		*strchrnul(line, '\n') = 0;
		set_fact(fact, line + strlen(prefix));
	}
	return !fclose(file) && found;
}

static void read_attribute(char *fact, const char *device, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), DEVICES "%s/%s", device, name);
	read_line(fact, path, "");
}

static bool is_address(const struct sockaddr *any, const union rdsock_addr *addr)
{
	const union rdsock_addr *other = (const union rdsock_addr *)any;

	if (!any || any->sa_family != addr->any.sa_family)
		return false;
	if (any->sa_family == AF_INET)
		return other->v4.sin_addr.s_addr == addr->v4.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&other->v6.sin6_addr, &addr->v6.sin6_addr) &&
	       other->v6.sin6_scope_id == addr->v6.sin6_scope_id;
}

static bool find_interface(char *name, const union rdsock_addr *addr)
{
	struct ifaddrs *all;

	*name = 0;
	if (getifaddrs(&all))
		return false;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if (is_address(one->ifa_addr, addr))
			set_fact(name, one->ifa_name);
	freeifaddrs(all);
	/* An address can have a label such as eth0:1. */
	*strchrnul(name, ':') = 0;
	return *name;
}

/* On RoCE and iWARP a GID names its interface, even if that is a VLAN or a bond. */
static void find_device_by_gid(char *device, const char *interface)
{
	char name[HOST_TEXT_MAX];
	glob_t paths;

	if (glob(DEVICES "*/ports/*/gid_attrs/ndevs/*", 0, nullptr, &paths))
		return;
	for (size_t i = 0; i < paths.gl_pathc && !*device; i++)
		if (read_line(name, paths.gl_pathv[i], "") && !strcmp(name, interface))
			set_fact(device, paths.gl_pathv[i] + strlen(DEVICES));
	*strchrnul(device, '/') = 0;
	globfree(&paths);
}

/* On InfiniBand the interface and the RDMA device belong to the same card. */
static void find_device_by_card(char *device, const char *interface)
{
	char pattern[PATH_MAX];
	glob_t paths;

	snprintf(pattern, sizeof(pattern), "/sys/class/net/%s/device/infiniband/*", interface);
	if (glob(pattern, 0, nullptr, &paths))
		return;
	set_fact(device, basename(paths.gl_pathv[0]));
	globfree(&paths);
}

static void describe_device(struct host *host)
{
	const char *device = host->facts[HOST_DEVICE];
	char link[PATH_MAX], driver[PATH_MAX];

	snprintf(link, sizeof(link), DEVICES "%s/device/driver", device);
	/* A software device is on no bus, and tells its kind only in its description. */
	if (realpath(link, driver))
		set_fact(host->facts[HOST_DRIVER], basename(driver));
	else
		read_attribute(host->facts[HOST_DRIVER], device, "node_desc");
	read_attribute(host->facts[HOST_DRIVER_VERSION], device, "device/driver/module/version");
	read_attribute(host->facts[HOST_FIRMWARE], device, "fw_ver");
}

void host_describe(struct host *host, const union rdsock_addr *addr)
{
	char *device = host->facts[HOST_DEVICE];
	char interface[HOST_TEXT_MAX];
	struct utsname system;

	*host = (struct host) {};
	getnameinfo(&addr->any, sizeof(*addr), host->facts[HOST_ADDRESS], HOST_TEXT_MAX,
		    nullptr, 0, NI_NUMERICHOST);
	if (!uname(&system))
		set_fact(host->facts[HOST_KERNEL], system.release);
	if (find_interface(interface, addr)) {
		find_device_by_gid(device, interface);
		if (!*device)
			find_device_by_card(device, interface);
	}
	if (*device)
		describe_device(host);
	set_fact(host->facts[HOST_MODULE], host_grace_ms() < 0 ? "stock" : our_name);
	read_line(host->facts[HOST_MODULE_VERSION], "/sys/module/rds_rdma/version", "");
	host_clean(host);
}

void host_clean(struct host *host)
{
	for (int i = 0; i < HOST_FACTS; i++)
		make_printable(host->facts[i], HOST_TEXT_MAX);
}

bool host_is_ours(const struct host *host)
{
	return !strcmp(host->facts[HOST_MODULE], our_name) &&
	       strncmp(host->facts[HOST_MODULE_VERSION], "0.1.", strlen("0.1."));
}

static long read_number(const char *path, const char *prefix)
{
	char text[HOST_TEXT_MAX];

	return read_line(text, path, prefix) ? strtol(text, nullptr, 10) : -1;
}

long host_grace_ms(void)
{
	return read_number("/proc/sys/net/rds/ib/mr_grace_ms", "");
}

long host_pinned_kib(void)
{
	long kib = read_number("/proc/self/status", "VmPin:");

	if (kib < 0)
		fail("cannot read VmPin in /proc/self/status");
	return kib;
}

__u64 host_registrations(int fd)
{
	static struct rds_info_counter counters[1024];
	socklen_t len = sizeof(counters);
	__u64 sum = 0;

	if (getsockopt(fd, SOL_RDS, RDS_INFO_COUNTERS, counters, &len) < 0)
		fail("RDS_INFO_COUNTERS: %m");
	for (size_t i = 0; i < len / sizeof(*counters); i++) {
		const char *name = (const char *)counters[i].name;

		if (!strcmp(name, "ib_rdma_mr_8k_used") || !strcmp(name, "ib_rdma_mr_1m_used"))
			sum += counters[i].value;
	}
	return sum;
}
