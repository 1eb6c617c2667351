// SPDX-License-Identifier: GPL-2.0
/* Wait for one client's request, and RDMA-WRITE a greeting into the buffer that it offers. */
#include <arpa/inet.h>
#include <err.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <linux/rds.h>

constexpr in_port_t SERVER_PORT = 4100;

static const char greeting[] = "Hello over RDMA";

/* Room for any one of the control messages below */
union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct rds_rdma_args))];
};

/* Receive into msg, and copy out the control message of the given type that comes with it. */
static void receive(int fd, struct msghdr msg, int type, void *data, size_t size)
{
	union control control;
	struct cmsghdr *cmsg;

	msg.msg_control = &control;
	msg.msg_controllen = sizeof(control);
	if (recvmsg(fd, &msg, 0) < 0)
		err(1, "recvmsg");
	cmsg = CMSG_FIRSTHDR(&msg);
	if (!cmsg || cmsg->cmsg_level != SOL_RDS || cmsg->cmsg_type != type)
		errx(1, "got an unexpected message");
	memcpy(data, CMSG_DATA(cmsg), size);
}

/* One call starts the WRITE and sends the reply that follows it, with the length as payload. */
static void write_greeting(int fd, struct sockaddr_in *client, rds_rdma_cookie_t cookie)
{
	struct rds_iovec source = { .addr = (uintptr_t)greeting, .bytes = strlen(greeting) };
	uint32_t written = htonl(source.bytes);
	struct iovec payload = { &written, sizeof(written) };
	struct rds_rdma_args args = {
		.cookie = cookie,
		.remote_vec = { .addr = 0, .bytes = source.bytes },	/* addr is an offset */
		.local_vec_addr = (uintptr_t)&source,
		.nr_local = 1,
		.flags = RDS_RDMA_READWRITE | RDS_RDMA_NOTIFY_ME,	/* READWRITE means WRITE */
	};
	union control control = {
		.header = { .cmsg_len = CMSG_LEN(sizeof(args)),
			    .cmsg_level = SOL_RDS, .cmsg_type = RDS_CMSG_RDMA_ARGS },
	};
	struct msghdr reply = {
		.msg_name = client, .msg_namelen = sizeof(*client),
		.msg_iov = &payload, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = sizeof(control),
	};

	memcpy(CMSG_DATA(&control.header), &args, sizeof(args));
	if (sendmsg(fd, &reply, 0) < 0)
		err(1, "sendmsg");
}

int main(int argc, char **argv)
{
	struct sockaddr_in client, local = {
		.sin_family = AF_INET, .sin_port = htons(SERVER_PORT),
	};
	uint32_t room = 0;
	struct iovec payload = { &room, sizeof(room) };
	struct msghdr request = {
		.msg_name = &client, .msg_namelen = sizeof(client),
		.msg_iov = &payload, .msg_iovlen = 1,
	};
	struct rds_rdma_notify outcome;
	rds_rdma_cookie_t cookie;
	int fd;

	if (argc != 2 || inet_pton(AF_INET, argv[1], &local.sin_addr) != 1)
		errx(2, "usage: rds-example-server LOCAL_IPV4");

	fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (fd < 0)
		err(1, "socket");
	if (bind(fd, (struct sockaddr *)&local, sizeof(local)))
		err(1, "bind");

	/* The cookie names the client's buffer. */
	receive(fd, request, RDS_CMSG_RDMA_DEST, &cookie, sizeof(cookie));
	if (ntohl(room) < strlen(greeting))
		errx(1, "the client's buffer is too small");

	write_greeting(fd, &client, cookie);

	/* Closing the socket cancels what is unsent, so wait for the notification. */
	receive(fd, (struct msghdr){}, RDS_CMSG_RDMA_STATUS, &outcome, sizeof(outcome));
	if (outcome.status != RDS_RDMA_SUCCESS)
		errx(1, "the WRITE failed with status %d", outcome.status);
	return 0;
}
