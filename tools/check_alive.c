// SPDX-License-Identifier: GPL-2.0
/* Checks that a key works wherever RDS carries it, and for as long as it should. */
#include "checks.h"
#include "key.h"

constexpr size_t SIZE = 5000;
constexpr size_t OFFSET = 300;
/* This is well past the default grace of a key that has been used. */
constexpr __u64 SILENT_WAIT_MS = 50;

static struct key key;

/* RDS_CMSG_RDMA_DEST must also hand the buffer's new bytes to the device. */
void check_alive_resent(struct trial *t)
{
	trial_connect(t, 1, 1);
	key_prepare(&key, SIZE, OFFSET, 0);
	for (int round = 0; round < 2; round++) {
		key_expect_success(&key, key_send(t, &key, key_order(&key, ACTION_WRITE)));
		buffer_fill(&key.buffer, fresh_pattern());
		key_expect_success(&key, key_send(t, &key, key_order(&key, ACTION_READ)));
	}
}

/* The payload does not wait for the key's own message, and may overtake it. */
void check_alive_lane(struct trial *t)
{
	trial_connect(t, 2, 2);
	key_prepare(&key, SIZE, OFFSET, 0);
	key_send(t, &key, key_order(&key, ACTION_NONE));
	key_use(&t->ch[1], &key, ACTION_READ);
	key_use(&t->ch[1], &key, ACTION_WRITE);
}

/* Whether the cancel comes before the message has left is up to the transport. */
void check_alive_cancel(struct trial *t)
{
	const union rdsock_addr to = rdsock_at_port(&t->cmd.peer, 0);

	trial_connect(t, 1, 1);
	key_prepare(&key, SIZE, OFFSET, 0);
	key_ping(t, &key, key_open_socket(t));
	if (rdsock_cancel(key.fd, &to))
		fail("expected RDS_CANCEL_SENT_TO to succeed, but got: %m");
	key_use(t->ch, &key, ACTION_READ);
}

void check_alive_silent(struct trial *t)
{
	struct order order;

	if (!host_is_ours(&t->hosts->peer))
		trial_skip(t, "after a silent operation, a stock server's close does not return");
	trial_connect(t, 1, 1);
	key_prepare(&key, SIZE, OFFSET, RDS_RDMA_USE_ONCE);
	order = key_order(&key, ACTION_READ);
	order.silent = true;
	job_expect_success(key_send(t, &key, order));
	trial_sleep(SILENT_WAIT_MS);
	key_use(t->ch, &key, ACTION_WRITE);
}
