/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_RDSOCK_H
#define TOOLS_RDSOCK_H

#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>

#include <linux/rds.h>

union rdsock_addr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct rdsock_config {
	int transport;		/* RDS_TRANS_IB or RDS_TRANS_TCP */
	rds_tos_t tos;
	int buffer;		/* bytes each way; 0 keeps the system's default */
};

/* Room for the longest control message that is sent. */
union rdsock_cmsg {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct rds_atomic_args))];
};

/* Returns 0, or an error for gai_strerror(). The port is left at 0. */
[[nodiscard]] int rdsock_resolve(union rdsock_addr *addr, const char *name);
[[nodiscard]] union rdsock_addr rdsock_at_port(const union rdsock_addr *addr, __u16 port);

/* The calls below return -1 and set errno when they fail. */

/* Returns a bound socket. On failure @step names the call that failed. */
[[nodiscard]]
int rdsock_open(const union rdsock_addr *local,
		const struct rdsock_config *config, const char **step);
[[nodiscard]] int rdsock_local_port(int fd);
/* Returns the payload bytes that the smaller of the socket's buffers holds. */
[[nodiscard]] int rdsock_capacity(int fd);

/* Builds a control message of level SOL_RDS in @cmsg, and returns @cmsg. */
union rdsock_cmsg *rdsock_cmsg(union rdsock_cmsg *cmsg, int type,
			       const void *data, size_t len);
/* One system call. @cmsg may be nullptr. */
[[nodiscard]]
ssize_t rdsock_send(int fd, const union rdsock_addr *to, const void *data,
		    size_t len, union rdsock_cmsg *cmsg, int flags);
/* Asks the kernel at @host for a pong: an empty message from port 0. */
[[nodiscard]]
ssize_t rdsock_ping(int fd, const union rdsock_addr *host, union rdsock_cmsg *cmsg, int flags);
/* Waits for one message or notification; returns 1 for a pong, otherwise 0. */
[[nodiscard]] int rdsock_take_pong(int fd);
/* Takes back what the socket has sent to @to and has not had acknowledged. */
[[nodiscard]] int rdsock_cancel(int fd, const union rdsock_addr *to);

/* Describes a region for RDS_GET_MR or RDS_CMSG_RDMA_MAP. */
struct rds_get_mr_args rdsock_region(void *data, size_t len,
				     rds_rdma_cookie_t *cookie, __u64 flags);
[[nodiscard]] int rdsock_get_mr(int fd, const struct rds_get_mr_args *region);
/*
 * Builds the control message that carries the key of @region. With @get_mr the
 * region is registered now, and otherwise when the message is sent.
 */
[[nodiscard]]
int rdsock_offer(int fd, const struct rds_get_mr_args *region, bool get_mr,
		 union rdsock_cmsg *cmsg);
[[nodiscard]] int rdsock_free_mr(int fd, rds_rdma_cookie_t cookie, bool invalidate);

/* Describes @buffer as @count adjacent pieces. */
void rdsock_split(struct rds_iovec *iovecs, __u64 count, void *buffer, __u64 len);
const char *rdsock_status_name(int status);

#endif
