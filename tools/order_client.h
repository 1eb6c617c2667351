/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_ORDER_CLIENT_H
#define TOOLS_ORDER_CLIENT_H

#include "host.h"
#include "order.h"

/* An order that has been given. It stays valid for the next ORDER_SLOTS - 1. */
struct job {
	struct channel *ch;
	__u64 number;
	struct order order;
	bool replied;		/* the operation's own message has arrived */
	bool pending;		/* its outcome has not */
	struct outcome outcome;
};

/* Sends an order, with @cmsg unless that is nullptr. */
struct job *job_begin(struct channel *ch, const struct order *order, union rdsock_cmsg *cmsg);
/* Waits for the operation's message, or for the outcome if none comes. */
void job_await_reply(const struct job *job);
/* Waits for the outcome, and returns the operation's status. */
int job_await(const struct job *job);
/* Fails unless the operation succeeds, with its message and the right data on the server. */
void job_expect_success(const struct job *job);

/* Waits until the server has taken all that was sent on the channel. */
void server_sync(struct channel *ch);
/* Sends @count data messages of @size bytes, and verifies as many in return. */
void server_echo(struct channel *ch, size_t size, unsigned int count);
void server_describe(struct channel *ch, struct host *host);

#endif
