// SPDX-License-Identifier: GPL-2.0
/* Checks that atomics give the right values, or one error if the adapter has none. */
#include <string.h>

#include "checks.h"
#include "key.h"

/* No two bytes are alike, so a wrong byte order shows. */
constexpr __u64 FIRST = 0x01020304050607ff;

struct step {
	int type;
	__u64 operands[4];
	__u64 after;
};

/* Plain, then masked. Each adds, fails to swap, and swaps. */
static const struct step steps[2][3] = {
	{
		{ RDS_CMSG_ATOMIC_FADD, { 2 }, FIRST + 2 },
		{ RDS_CMSG_ATOMIC_CSWP, { FIRST, 7 }, FIRST + 2 },
		{ RDS_CMSG_ATOMIC_CSWP, { FIRST + 2, 7 }, 7 },
	}, {
		{ RDS_CMSG_MASKED_ATOMIC_FADD, { 2, 0x80 }, 0x0102030405060701 },
		{ RDS_CMSG_MASKED_ATOMIC_CSWP, { 2, 0xaaaa, 0xff, 0xff00 }, 0x0102030405060701 },
		{ RDS_CMSG_MASKED_ATOMIC_CSWP, { 1, 0xaaaa, 0xff, 0xff00 }, 0x010203040506aa01 },
	},
};

static const struct job *begin_step(struct trial *t, const struct key *key,
				    const struct step *step)
{
	struct order order = key_order(key, ACTION_ATOMIC);

	order.local_offset = 0;
	order.atomic = step->type;
	memcpy(order.operands, step->operands, sizeof(order.operands));
	return job_begin(t->ch, &order, nullptr);
}

static void expect_value(const char *what, __u64 expected, __u64 found)
{
	if (found != expected)
		fail("expected an atomic to %s %#llx, but found %#llx", what, expected, found);
}

/* The server's module answers for its own adapter. One of another kind here may refuse. */
static bool is_unsupported(const struct hosts *hosts, int status)
{
	return status == RDS_RDMA_OTHER_ERROR ||
	       (status == RDS_RDMA_REMOTE_ERROR &&
		strcmp(hosts->local.facts[HOST_DRIVER], hosts->peer.facts[HOST_DRIVER]));
}

[[noreturn]] static void end_unsupported(struct trial *t, const struct job *job, __u64 word)
{
	const char *status = rdsock_status_name(job_await(job));

	if (job->replied)
		fail("expected no message with an atomic that got %s, but it arrived", status);
	expect_value("fail and leave", FIRST, word);
	/* Traffic must go on, and a second status would end the session. */
	server_sync(t->ch);
	trial_detail(t, "one %s, and traffic goes on", status);
	trial_end(t, VERDICT_UNSUPPORTED);
}

void check_atomics(struct trial *t)
{
	static struct key key;
	__u64 before = FIRST;
	__u64 *word;

	if (!host_is_ours(&t->hosts->local) || !host_is_ours(&t->hosts->peer))
		trial_skip(t, "with stock, an atomic can block all traffic to the peer");
	trial_connect(t, 1, 1);
	key_prepare(&key, sizeof(*word), 64, 0);
	word = key.buffer.data;
	*word = before;
	key_share(t, &key);
	for (size_t i = 0; i < ARRAY_SIZE(*steps); i++) {
		const struct step *step = &steps[t->variant][i];
		const struct job *job = begin_step(t, &key, step);

		if (!i && is_unsupported(t->hosts, job_await(job)))
			end_unsupported(t, job, *word);
		job_expect_success(job);
		expect_value("fetch", before, job->outcome.fetched);
		expect_value("leave", step->after, *word);
		before = step->after;
	}
}
