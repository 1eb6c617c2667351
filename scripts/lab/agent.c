// SPDX-License-Identifier: GPL-2.0
/*
 * The lab's hands in a guest: a process that makes system calls, touches its
 * own memory and runs commands as the host asks over a serial port.
 * guest.py is the other end.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_DATA	(8 << 20)

enum { CALL, POKE, PEEK, FILL, CHECK, RUN, REPEAT, CALL_FAILING };

struct request {
	__u64 op;
	__u64 len;
	long args[8];
};

struct reply {
	__s64 value;
	__s64 extra;
	__u64 len;
};

static char data[MAX_DATA];
static int port;

static void transfer(void *bytes, size_t len, int out)
{
	while (len) {
		ssize_t done = out ? write(port, bytes, len) : read(port, bytes, len);

		if (done <= 0)
			exit(1);
		bytes += done;
		len -= done;
	}
}

static long call(const long *args)
{
	long ret = syscall(args[0], args[1], args[2], args[3], args[4], args[5], args[6]);

	return ret == -1 ? -errno : ret;
}

static __s64 now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* The byte at @position of the pattern @seed */
static __u8 pattern(long seed, long position)
{
	return ((__u32)(position + seed * 7919) * 2654435761U) >> 24;
}

static void fill(__u8 *bytes, long len, long seed, long start)
{
	for (long i = 0; i < len; i++)
		bytes[i] = pattern(seed, start + i);
}

static long first_difference(const __u8 *bytes, long len, long seed, long start)
{
	for (long i = 0; i < len; i++)
		if (bytes[i] != pattern(seed, start + i))
			return i;
	return -1;
}

static void run(struct reply *reply)
{
	FILE *pipe = popen(data, "re");
	int status;

	if (!pipe)
		exit(1);
	reply->len = fread(data, 1, sizeof(data), pipe);
	status = pclose(pipe);
	reply->value = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/*
 * Make the calls in the data @rounds times over, until one fails. After the
 * first call of each round, the word at @watched is copied to @copy and recorded.
 */
static void repeat(struct reply *reply, size_t len, long rounds, __u64 *watched, __u64 *copy)
{
	long calls[4][7];
	size_t count = len / sizeof(*calls);
	__s64 start = now_ns();

	memcpy(calls, data, len);
	for (long round = 0; round < rounds && reply->value >= 0; round++) {
		for (size_t i = 0; i < count && reply->value >= 0; i++) {
			reply->value = call(calls[i]);
			if (i || reply->value < 0)
				continue;
			*copy = *watched;
			memcpy(data + reply->len, watched, sizeof(*watched));
			reply->len += sizeof(*watched);
		}
	}
	reply->extra = now_ns() - start;
}

/* Make a call whose @nth fault point fails, and tell whether it got that far. */
static void call_failing(struct reply *reply, const long *args, long nth)
{
	int control = open("/proc/self/fail-nth", O_RDWR);
	char left[16] = "";

	dprintf(control, "%ld", nth);
	reply->value = call(args);
	reply->extra = pread(control, left, sizeof(left) - 1, 0) > 0 && !atoi(left);
	dprintf(control, "0");
	close(control);
}

static void serve(const struct request *request, struct reply *reply)
{
	const long *args = request->args;

	switch (request->op) {
	case CALL:
		reply->extra = now_ns();
		reply->value = call(args);
		reply->extra = now_ns() - reply->extra;
		break;
	case POKE:
		memcpy((void *)args[0], data, request->len);
		break;
	case PEEK:
		reply->len = args[1];
		memcpy(data, (void *)args[0], reply->len);
		break;
	case FILL:
		fill((void *)args[0], args[1], args[2], args[3]);
		break;
	case CHECK:
		reply->value = first_difference((void *)args[0], args[1], args[2], args[3]);
		break;
	case RUN:
		run(reply);
		break;
	case REPEAT:
		repeat(reply, request->len, args[0], (void *)args[1], (void *)args[2]);
		break;
	case CALL_FAILING:
		call_failing(reply, args, args[7]);
		break;
	}
}

int main(int argc, char **argv)
{
	struct reply reply = { .value = getpid() };
	struct request request;

	port = argc == 2 ? open(argv[1], O_RDWR | O_CLOEXEC) : -1;
	if (port < 0)
		return 1;
	for (;;) {
		transfer(&reply, sizeof(reply), 1);
		transfer(data, reply.len, 1);
		transfer(&request, sizeof(request), 0);
		if (request.len >= sizeof(data))
			return 1;
		transfer(data, request.len, 0);
		data[request.len] = '\0';
		reply = (struct reply){};
		serve(&request, &reply);
	}
}
