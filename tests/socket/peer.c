// SPDX-License-Identifier: GPL-2.0
/*
 * rds-peer: the other end of one RDMA connection, run by a script.
 *
 * It sends the bytes that it is given and prints those that it gets, so a test
 * can play a stock peer, a fast one or a broken one. This file reads the whole
 * command line before anything is sent; peer_link.c has the connection.
 */
#include <ctype.h>
#include <err.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "peer_link.h"

constexpr __u8 FILLER = 0xa5;

static const char usage[] =
	"usage: rds-peer connect LOCAL PEER PORT HEX_PRIVATE_DATA [STEP...]\n"
	"       rds-peer accept LOCAL PORT HEX_PRIVATE_DATA [STEP...]\n"
	"Addresses are numeric, and - stands for no private data.\n"
	"Steps:\n"
	"  send:HEX[+N]  SEND these bytes and N of 0xa5, up to 128 KiB in all\n"
	"  imm:HEX[+N]   the same with immediate data\n"
	"  write-imm     an empty RDMA WRITE with immediate data\n"
	"  expect:N      wait until N frames in all have come\n"
	"  wait:MS       let up to 10000 ms pass\n"
	"  hangup        wait for the other side to disconnect\n"
	"Output: listening, established HEX, frame LENGTH HEX, send-failed NUMBER;\n"
	"  rejected HEX or disconnected (exit 0); timeout (after 10 s, exit 1)\n";

struct step {
	enum { SEND, EXPECT, WAIT, HANGUP } action;
	enum ibv_wr_opcode opcode;
	struct bytes payload;
	unsigned long number;
};

[[noreturn]] static void refuse(const char *what, const char *text)
{
	warnx("%s: %s", what, text);
	fputs(usage, stderr);
	exit(2);
}

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		err(1, "allocate");
	return memory;
}

static unsigned long parse_number(const char *text, unsigned long max)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end || number > max)
		refuse("bad number", text);
	return number;
}

static __u8 hex_byte(const char *digits)
{
	return strtoul((char[]){ digits[0], digits[1], 0 }, nullptr, 16);
}

/* HEX[+N] */
static struct bytes parse_bytes(const char *text, size_t max)
{
	size_t digits = strspn(text, "0123456789abcdefABCDEF");
	struct bytes bytes = { .len = digits / 2 };
	const char *tail = text + digits;

	if (digits % 2 || bytes.len > max || (*tail && *tail != '+'))
		refuse("bad bytes", text);
	if (*tail)
		bytes.len += parse_number(tail + 1, max - bytes.len);
	bytes.data = allocate(bytes.len, 1);
	for (size_t i = 0; i < bytes.len; i++)
		bytes.data[i] = i < digits / 2 ? hex_byte(text + 2 * i) : FILLER;
	return bytes;
}

static struct sockaddr *parse_address(const char *host, const char *port)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV }, *found;

	parse_number(port, USHRT_MAX);
	if (getaddrinfo(host, port, &hints, &found))
		refuse("bad address", host);
	return found->ai_addr;
}

/* Step over @prefix, if *@text starts with it. */
static bool skip(const char **text, const char *prefix)
{
	if (strncmp(*text, prefix, strlen(prefix)))
		return false;
	*text += strlen(prefix);
	return true;
}

static struct step send_step(enum ibv_wr_opcode opcode, const char *text)
{
	return (struct step){ SEND, opcode, .payload = parse_bytes(text, LINK_MAX_SEND) };
}

static struct step parse_step(const char *text)
{
	if (skip(&text, "send:"))
		return send_step(IBV_WR_SEND, text);
	if (skip(&text, "imm:"))
		return send_step(IBV_WR_SEND_WITH_IMM, text);
	if (!strcmp(text, "write-imm"))
		return send_step(IBV_WR_RDMA_WRITE_WITH_IMM, "");
	if (skip(&text, "expect:"))
		return (struct step){ EXPECT, .number = parse_number(text, INT_MAX) };
	if (skip(&text, "wait:"))
		return (struct step){ WAIT, .number = parse_number(text, LINK_PATIENCE_MS) };
	if (!strcmp(text, "hangup"))
		return (struct step){ .action = HANGUP };
	refuse("bad step", text);
}

static void run_step(struct link *link, const struct step *step)
{
	switch (step->action) {
	case SEND:
		link_send(link, step->opcode, &step->payload);
		break;
	case EXPECT:
		link_expect(link, step->number);
		break;
	case WAIT:
		link_idle(link, (int)step->number);
		break;
	case HANGUP:
		link_await_hangup(link);
		break;
	}
}

static void open_link(struct link *link, bool active, char **args)
{
	const char *hex = args[active ? 3 : 2];
	struct bytes private_data = parse_bytes(strcmp(hex, "-") ? hex : "", UCHAR_MAX);

	if (active)
		link_connect(link, parse_address(args[0], "0"), parse_address(args[1], args[2]),
			     &private_data);
	else
		link_accept(link, parse_address(args[0], args[1]), &private_data);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "none";
	bool active = !strcmp(mode, "connect");
	int first_step = active ? 6 : 5;
	struct step *steps;
	struct link link;

	if (!active && strcmp(mode, "accept"))
		refuse("bad mode", mode);
	if (argc < first_step)
		refuse("too few arguments", mode);
	steps = allocate(argc, sizeof(*steps));
	for (int i = first_step; i < argc; i++)
		steps[i] = parse_step(argv[i]);

	if (setvbuf(stdout, nullptr, _IOLBF, 0))
		errx(1, "cannot make the output line-buffered");
	open_link(&link, active, argv + 2);
	for (int i = first_step; i < argc; i++)
		run_step(&link, &steps[i]);
	link_disconnect(&link);
	free(steps);
	return 0;
}
