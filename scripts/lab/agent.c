// SPDX-License-Identifier: GPL-2.0
/*
 * The lab's hands in a guest: a process that makes system calls, touches its
 * own memory and runs commands as the host asks over a serial port.
 * guest.py is the other end.
 *
 * A trip over the port costs an emulated guest far more than most calls do. So
 * the host can send several requests at once, and gets their replies at once.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/types.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

constexpr size_t MAX_DATA = 32 << 20;
constexpr size_t SCRATCH = 8 << 20;
constexpr size_t CALL_WORDS = 7;

enum op : __u32 {
	CALL, POKE, PEEK, FILL, CHECK, RUN, REPEAT, CALL_FAILING, READ_FILE, WRITE_FILE
};

/* Their numbers depend on the architecture, so the host names them by their place here. */
static const long system_calls[] = {
	SYS_openat, SYS_close, SYS_pread64, SYS_mmap, SYS_ioctl, SYS_socket, SYS_sendmsg,
	SYS_recvmsg, SYS_bind, SYS_getsockname, SYS_setsockopt, SYS_getsockopt, SYS_exit,
	SYS_kill, SYS_unshare, SYS_finit_module, SYS_setitimer, SYS_setuid, SYS_getpid,
	SYS_close_range, SYS_sched_setaffinity,
};

union word {
	long number;
	void *address;
};

struct request {
	enum op op;
	__u32 more; /* another request follows before the host reads this one's reply */
	__u64 len;
	union word args[8];
};

struct reply {
	__s64 value;
	__s64 extra;
	__u64 len;
};

static char data[MAX_DATA];
static alignas(4096) char scratch[SCRATCH];

static long result(long ret)
{
	return ret == -1 ? -errno : ret;
}

static long call(const union word *args)
{
	return result(syscall(system_calls[args[0].number], args[1].number, args[2].number,
			      args[3].number, args[4].number, args[5].number, args[6].number));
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
	/* NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): the host asks for a shell. */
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
static void repeat(struct reply *reply, size_t len, long rounds, const __u64 *watched,
		   __u64 *copy)
{
	union word calls[4][CALL_WORDS];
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
static void call_failing(struct reply *reply, const union word *args, long nth)
{
	int control = open("/proc/self/fail-nth", O_RDWR);
	char left[16] = "";

	if (control < 0)
		exit(1);
	dprintf(control, "%ld", nth);
	reply->value = call(args);
	reply->extra = pread(control, left, sizeof(left) - 1, 0) > 0 && left[0] == '0';
	dprintf(control, "0");
	close(control);
}

/* The data is a path. Small reads, since a sysctl file allocates all that is asked for. */
static long read_file(struct reply *reply)
{
	int file = open(data, O_RDONLY);
	long done;

	if (file < 0)
		return -errno;
	while ((done = result(read(file, data + reply->len, 1 << 14))) > 0)
		reply->len += done;
	close(file);
	return done;
}

/* The data is a path, a zero byte, and the contents. */
static long write_file(size_t len)
{
	int file = open(data, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	size_t at = strlen(data) + 1;
	long done = 0;

	if (file < 0)
		return -errno;
	while (at < len && (done = result(write(file, data + at, len - at))) > 0)
		at += done;
	close(file);
	return done;
}

static void answer(const struct request *request, struct reply *reply)
{
	const union word *args = request->args;

	switch (request->op) {
	case CALL:
		reply->extra = now_ns();
		reply->value = call(args);
		reply->extra = now_ns() - reply->extra;
		break;
	case POKE:
		memcpy(args[0].address, data, request->len);
		break;
	case PEEK:
		reply->len = args[1].number;
		memcpy(data, args[0].address, reply->len);
		break;
	case FILL:
		fill(args[0].address, args[1].number, args[2].number, args[3].number);
		break;
	case CHECK:
		reply->value = first_difference(args[0].address, args[1].number, args[2].number,
						args[3].number);
		break;
	case RUN:
		run(reply);
		break;
	case REPEAT:
		repeat(reply, request->len, args[0].number, args[1].address, args[2].address);
		break;
	case CALL_FAILING:
		call_failing(reply, args, args[CALL_WORDS].number);
		break;
	case READ_FILE:
		reply->value = read_file(reply);
		break;
	case WRITE_FILE:
		reply->value = write_file(request->len);
		break;
	}
}

/* Greet the host with the address of the scratch memory, and answer it until the port fails. */
static void serve(FILE *in, FILE *out)
{
	struct reply reply = { .value = (long)scratch };
	struct request request = {};

	while (fwrite(&reply, sizeof(reply), 1, out) == 1 &&
	       fwrite(data, 1, reply.len, out) == reply.len &&
	       (request.more || !fflush(out)) &&
	       fread(&request, sizeof(request), 1, in) == 1 && request.len < sizeof(data) &&
	       fread(data, 1, request.len, in) == request.len) {
		data[request.len] = '\0';
		reply = (struct reply){};
		answer(&request, &reply);
	}
}

static void interrupt(int)
{
}

/* Each test gets a new process. A fork is much cheaper than starting the program again. */
int main(int argc, char **argv)
{
	int port = argc == 2 ? open(argv[1], O_RDWR | O_CLOEXEC) : -1;
	FILE *in, *out;

	if (port < 0)
		return 1;
	in = fdopen(port, "r");
	out = fdopen(port, "w");
	if (!in || !out)
		exit(1);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, nullptr);
	while (fork())
		wait(nullptr);
	serve(in, out);
	_exit(1);
}
