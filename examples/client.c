// SPDX-License-Identifier: GPL-2.0
/*
 * Offer a buffer to the server, and print what it writes there.
 * Start the server first: RDS drops a message to a port that nobody has bound.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <linux/rds.h>

constexpr in_port_t SERVER_PORT = 4100;

static char buffer[64];

static struct sockaddr_in parse_ipv4(const char *text, in_port_t port)
{
	struct sockaddr_in result = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (inet_pton(AF_INET, text, &result.sin_addr) != 1)
		errx(2, "%s is no IPv4 address", text);
	return result;
}

/* One call registers the buffer and sends its key, with the room in it as the payload. */
static void offer_buffer(int fd, struct sockaddr_in *server)
{
	uint32_t room = htonl(sizeof(buffer));
	struct iovec payload = { &room, sizeof(room) };
	struct rds_get_mr_args region = {
		.vec = { .addr = (uintptr_t)buffer, .bytes = sizeof(buffer) },
		.flags = RDS_RDMA_USE_ONCE,	/* the server's reply frees the key */
	};
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(region))];
	} control = { .header = { .cmsg_len = CMSG_LEN(sizeof(region)),
				  .cmsg_level = SOL_RDS, .cmsg_type = RDS_CMSG_RDMA_MAP } };
	struct msghdr request = {
		.msg_name = server, .msg_namelen = sizeof(*server),
		.msg_iov = &payload, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = sizeof(control),
	};

	memcpy(CMSG_DATA(&control.header), &region, sizeof(region));
	if (sendmsg(fd, &request, 0) < 0)
		err(1, "sendmsg");
}

int main(int argc, char **argv)
{
	struct sockaddr_in local, server;
	uint32_t written;
	ssize_t len;
	int fd;

	if (argc != 3)
		errx(2, "usage: rds-example-client LOCAL_IPV4 SERVER_IPV4");
	local = parse_ipv4(argv[1], 0);
	server = parse_ipv4(argv[2], SERVER_PORT);

	/* The local address picks the RDMA device, so it cannot be 0.0.0.0. */
	fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (fd < 0)
		err(1, "socket");
	if (bind(fd, (struct sockaddr *)&local, sizeof(local)))
		err(1, "bind");

	offer_buffer(fd, &server);

	/* The reply is delivered after the WRITE, so the buffer is filled by then. */
	len = recv(fd, &written, sizeof(written), 0);
	if (len < 0)
		err(1, "recv");
	if (len != sizeof(written))
		errx(1, "the reply is too short");
	if (ntohl(written) > sizeof(buffer))
		errx(1, "the reply claims more bytes than the buffer has");
	printf("%.*s\n", (int)ntohl(written), buffer);
	return 0;
}
