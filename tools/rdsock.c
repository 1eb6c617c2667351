// SPDX-License-Identifier: GPL-2.0
/*
 * RDS sockets over IPv4 and IPv6: addresses, binding, control messages and
 * memory regions.
 */
#include <errno.h>
#include <netdb.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/sockios.h>

#include "rdsock.h"

int rdsock_resolve(union rdsock_addr *addr, const char *name)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_DGRAM };
	struct addrinfo *found;
	int err = getaddrinfo(name, nullptr, &hints, &found);

	if (err)
		return err;
	*addr = (union rdsock_addr) {};
	memcpy(addr, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return 0;
}

static bool is_v6(const union rdsock_addr *addr)
{
	return addr->any.sa_family == AF_INET6;
}

static socklen_t addr_len(const union rdsock_addr *addr)
{
	return is_v6(addr) ? sizeof(addr->v6) : sizeof(addr->v4);
}

static __u16 port_of(const union rdsock_addr *addr)
{
	return ntohs(is_v6(addr) ? addr->v6.sin6_port : addr->v4.sin_port);
}

union rdsock_addr rdsock_at_port(const union rdsock_addr *addr, __u16 port)
{
	union rdsock_addr result = *addr;

	if (is_v6(addr))
		result.v6.sin6_port = htons(port);
	else
		result.v4.sin_port = htons(port);
	return result;
}

/* The forced option needs CAP_NET_ADMIN; the plain one is silently capped. */
static int set_buffer(int fd, int forced, int plain, int bytes)
{
	if (!setsockopt(fd, SOL_SOCKET, forced, &bytes, sizeof(bytes)))
		return 0;
	return setsockopt(fd, SOL_SOCKET, plain, &bytes, sizeof(bytes));
}

/* Returns the step that failed, or nullptr. The TOS needs the transport set. */
static const char *configure(int fd, const union rdsock_addr *local,
			     const struct rdsock_config *config)
{
	if (setsockopt(fd, SOL_RDS, SO_RDS_TRANSPORT, &config->transport,
		       sizeof(config->transport)))
		return "SO_RDS_TRANSPORT";
	if (config->tos && ioctl(fd, SIOCRDSSETTOS, &config->tos))
		return "SIOCRDSSETTOS";
	if (config->buffer &&
	    (set_buffer(fd, SO_SNDBUFFORCE, SO_SNDBUF, config->buffer) ||
	     set_buffer(fd, SO_RCVBUFFORCE, SO_RCVBUF, config->buffer)))
		return "setting the socket buffers";
	if (bind(fd, &local->any, addr_len(local)))
		return "bind";
	return nullptr;
}

int rdsock_open(const union rdsock_addr *local,
		const struct rdsock_config *config, const char **step)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	int err;

	if (fd < 0) {
		*step = "socket(AF_RDS)";
		return -1;
	}
	*step = configure(fd, local, config);
	if (!*step)
		return fd;
	err = errno;
	close(fd);
	errno = err;
	return -1;
}

int rdsock_local_port(int fd)
{
	union rdsock_addr addr = {};
	socklen_t len = sizeof(addr);

	return getsockname(fd, &addr.any, &len) ? -1 : port_of(&addr);
}

int rdsock_capacity(int fd)
{
	socklen_t len = sizeof(int);
	int out, in;

	if (getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &out, &len) ||
	    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &in, &len))
		return -1;
	/* The kernel reports twice what RDS lets the payload use. */
	return (out < in ? out : in) / 2;
}

union rdsock_cmsg *rdsock_cmsg(union rdsock_cmsg *cmsg, int type,
			       const void *data, size_t len)
{
	cmsg->header.cmsg_len = CMSG_LEN(len);
	cmsg->header.cmsg_level = SOL_RDS;
	cmsg->header.cmsg_type = type;
	memcpy(cmsg->space + CMSG_LEN(0), data, len);
	return cmsg;
}

static ssize_t send_with_cmsg(int fd, const union rdsock_addr *to,
			      struct iovec iov, union rdsock_cmsg *cmsg,
			      int flags)
{
	const struct msghdr msg = {
		.msg_name = (void *)to,
		.msg_namelen = addr_len(to),
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = cmsg,
		.msg_controllen = cmsg->header.cmsg_len,
	};

	return sendmsg(fd, &msg, flags);
}

/* Naming the destination spares the kernel a lock that connect() costs. */
ssize_t rdsock_send(int fd, const union rdsock_addr *to, const void *data,
		    size_t len, union rdsock_cmsg *cmsg, int flags)
{
	const struct iovec iov = { (void *)data, len };

	if (cmsg)
		return send_with_cmsg(fd, to, iov, cmsg, flags);
	return sendto(fd, data, len, flags, &to->any, addr_len(to));
}

ssize_t rdsock_ping(int fd, const union rdsock_addr *host, union rdsock_cmsg *cmsg, int flags)
{
	const union rdsock_addr to = rdsock_at_port(host, 0);

	return rdsock_send(fd, &to, "", 0, cmsg, flags);
}

int rdsock_take_pong(int fd)
{
	union rdsock_addr from = {};
	socklen_t len = sizeof(from);
	char byte;

	if (recvfrom(fd, &byte, sizeof(byte), 0, &from.any, &len) < 0)
		return -1;
	/* A notification has no sender. */
	return len && !port_of(&from);
}

int rdsock_cancel(int fd, const union rdsock_addr *to)
{
	return setsockopt(fd, SOL_RDS, RDS_CANCEL_SENT_TO, to, addr_len(to));
}

struct rds_get_mr_args rdsock_region(void *data, size_t len,
				     rds_rdma_cookie_t *cookie, __u64 flags)
{
	return (struct rds_get_mr_args) {
		.vec = { .addr = (uintptr_t)data, .bytes = len },
		.cookie_addr = (uintptr_t)cookie,
		.flags = flags,
	};
}

int rdsock_get_mr(int fd, const struct rds_get_mr_args *region)
{
	return setsockopt(fd, SOL_RDS, RDS_GET_MR, region, sizeof(*region));
}

int rdsock_offer(int fd, const struct rds_get_mr_args *region, bool get_mr,
		 union rdsock_cmsg *cmsg)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): rdsock_region() made it from a pointer */
	const rds_rdma_cookie_t *cookie = (void *)(uintptr_t)region->cookie_addr;

	if (!get_mr) {
		rdsock_cmsg(cmsg, RDS_CMSG_RDMA_MAP, region, sizeof(*region));
		return 0;
	}
	if (rdsock_get_mr(fd, region))
		return -1;
	rdsock_cmsg(cmsg, RDS_CMSG_RDMA_DEST, cookie, sizeof(*cookie));
	return 0;
}

int rdsock_free_mr(int fd, rds_rdma_cookie_t cookie, bool invalidate)
{
	const struct rds_free_mr_args args = {
		.cookie = cookie,
		.flags = invalidate ? RDS_RDMA_INVALIDATE : 0,
	};

	return setsockopt(fd, SOL_RDS, RDS_FREE_MR, &args, sizeof(args));
}

void rdsock_split(struct rds_iovec *iovecs, __u64 count, void *buffer, __u64 len)
{
	__u64 addr = (uintptr_t)buffer;

	for (__u64 i = 0; i < count; i++) {
		iovecs[i].addr = addr;
		iovecs[i].bytes = len / count + (i < len % count);
		addr += iovecs[i].bytes;
	}
}

const char *rdsock_status_name(int status)
{
	switch (status) {
	case RDS_RDMA_SUCCESS:
		return "RDS_RDMA_SUCCESS";
	case RDS_RDMA_REMOTE_ERROR:
		return "RDS_RDMA_REMOTE_ERROR";
	case RDS_RDMA_CANCELED:
		return "RDS_RDMA_CANCELED";
	case RDS_RDMA_DROPPED:
		return "RDS_RDMA_DROPPED";
	case RDS_RDMA_OTHER_ERROR:
		return "RDS_RDMA_OTHER_ERROR";
	default:
		return "an unknown status";
	}
}
