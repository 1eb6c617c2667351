/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_KEY_H
#define TOOLS_KEY_H

#include "buffer.h"
#include "order_client.h"
#include "trial.h"

/* A buffer of this host and its registration. It starts zeroed, and can be used again. */
struct key {
	struct buffer buffer;
	__u64 flags;
	int fd;				/* of the socket that holds it */
	rds_rdma_cookie_t cookie;	/* 0 until it is registered */
};

/* Gives the key new data, and the flags that it will be registered with. */
void key_prepare(struct key *key, size_t size, size_t offset, __u64 flags);

/* Returns an order to read or write all of the buffer. */
struct order key_order(const struct key *key, enum action action);
/* Sends the key with @order, and registers it first if that has not been done. */
struct job *key_send(struct trial *t, struct key *key, struct order order);
/* Registers the key on the session's socket, and sees it arrive. */
void key_share(struct trial *t, struct key *key);

/* Returns a socket outside the session. */
[[nodiscard]] int key_open_socket(const struct trial *t);
/* Registers the key on that socket and pings with it. Returns false if it is too large. */
[[nodiscard]] bool key_try_ping(const struct trial *t, struct key *key, int fd);
void key_ping(const struct trial *t, struct key *key, int fd);
/* Registers the key on that socket, and leaves no message that holds it. */
void key_register(const struct trial *t, struct key *key, int fd);
void key_free(const struct key *key, bool invalidate);
/* Frees cookie 0, which kills all keys that have been freed. */
void key_flush(const struct key *key);

/* Fails unless the buffer and its guards are as they should be; @when is for the text. */
void key_expect_intact(const struct key *key, const char *when);
/* Waits for the job's message, and fails if the data of a WRITE have not come before it. */
void key_expect_reply(struct key *key, const struct job *job);
/* The same, and then the job must succeed. */
void key_expect_success(struct key *key, const struct job *job);
/* Has the server read or write the buffer, with the key in the order's payload. */
void key_use(struct channel *ch, struct key *key, enum action action);
/* Fails unless the job is refused and its message is not sent; @what names the job. */
void key_expect_refusal(const struct trial *t, const struct job *job, const char *what);

#endif
