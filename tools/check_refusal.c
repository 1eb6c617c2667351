// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that bytes out of bounds are refused, and that the reset which follows harms
 * nothing else. They use only keys of their own: a made-up one could be somebody's.
 */
#include "checks.h"
#include "key.h"

constexpr size_t BYSTANDER_SIZE = 32 * KIB;
constexpr unsigned int BYSTANDERS = 12;
constexpr unsigned int FEWEST_ROUNDS = 2;
constexpr unsigned int MOST_ROUNDS = 8;

struct trespass {
	size_t size, offset;	/* of the region */
	enum action action;
	ssize_t from;
	size_t len;
	const char *what;
};

/* Each stays within the region's pages. A quick run takes only the first three. */
static const struct trespass trespasses[] = {
	{ 100, 1000, ACTION_WRITE, 100, 1, "a WRITE of the byte after a region" },
	{ 8192, -1, ACTION_WRITE, -1, 1, "a WRITE of the byte before a region" },
	{ 20001, 1, ACTION_READ, 20000, 2, "a READ across the end of a region" },
	{ 20001, 1, ACTION_READ, -1, 2, "a READ across the start of a region" },
	{ 1, 0, ACTION_READ, 1, 1, "a READ of the byte after a region" },
	{ 20001, 7, ACTION_WRITE, 20001, 1, "a WRITE of the byte after a large region" },
};

constexpr size_t FEWEST_TRESPASSES = 3;

static void try_trespass(struct trial *t, const struct trespass *trespass)
{
	static struct key key;
	struct order order;

	key_prepare(&key, trespass->size, trespass->offset, 0);
	key_expect_success(&key, key_send(t, &key, key_order(&key, ACTION_WRITE)));
	order = key_order(&key, trespass->action);
	order.remote_offset = trespass->from;
	order.size = trespass->len;
	key_expect_refusal(t, job_begin(t->ch, &order, nullptr), trespass->what);
	key_free(&key, true);
	key_expect_intact(&key, "after a refusal");
}

void check_exact(struct trial *t)
{
	size_t i;

	trial_connect(t, 1, 1);
	for (i = 0; i < ARRAY_SIZE(trespasses); i++) {
		if (i >= FEWEST_TRESPASSES && !trial_has_time(t, 1))
			break;
		try_trespass(t, &trespasses[i]);
	}
	trial_detail(t, "%zu operations refused", i);
}

/* Returns an order that even stock refuses, since it misses the region's pages. */
static struct order far_order(const struct key *key, enum action action)
{
	struct order order = key_order(key, action);

	order.remote_offset = 2 * MIB;
	return order;
}

void check_alive_reset(struct trial *t)
{
	static struct key key;
	struct order order;

	trial_connect(t, 1, 1);
	key_prepare(&key, 5000, 300, 0);
	key_share(t, &key);
	order = far_order(&key, ACTION_READ);
	key_expect_refusal(t, job_begin(t->ch, &order, nullptr), "a READ far out of bounds");
	key_use(t->ch, &key, ACTION_READ);
	key_use(t->ch, &key, ACTION_WRITE);
}

static const struct job *hold(struct channel *ch, struct order order)
{
	order.held = true;
	return job_begin(ch, &order, nullptr);
}

/* The server posts all at once, so that good operations are in flight at the reset. */
static void refuse_among(struct trial *t, struct key *keys, const struct key *misused,
			 enum action action)
{
	const struct order release = { .action = ACTION_RELEASE };
	const struct job *good[BYSTANDERS], *bad = nullptr;

	for (unsigned int i = 0; i < BYSTANDERS; i++) {
		if (i == BYSTANDERS / 2)
			bad = hold(&t->ch[1], far_order(misused, action));
		good[i] = hold(t->ch, key_order(&keys[i], i % 3 ? ACTION_WRITE : ACTION_READ));
	}
	server_sync(&t->ch[1]);
	job_begin(t->ch, &release, nullptr);

	key_expect_refusal(t, bad, "an operation far out of bounds");
	for (unsigned int i = 0; i < BYSTANDERS; i++) {
		int status = job_await(good[i]);

		if (status != RDS_RDMA_SUCCESS)
			fail("expected another socket's %s to outlast a refusal, but got %s",
			     action_name(good[i]->order.action), rdsock_status_name(status));
		key_expect_success(&keys[i], good[i]);
	}
}

void check_bystander(struct trial *t)
{
	static struct key keys[BYSTANDERS], misused;
	unsigned int round;

	trial_connect(t, 2, 1);
	key_prepare(&misused, 64, 0, 0);
	key_share(t, &misused);
	for (unsigned int i = 0; i < BYSTANDERS; i++) {
		key_prepare(&keys[i], BYSTANDER_SIZE, i, 0);
		key_share(t, &keys[i]);
	}
	for (round = 0; round < MOST_ROUNDS; round++) {
		if (round >= FEWEST_ROUNDS && !trial_has_time(t, 1))
			break;
		refuse_among(t, keys, &misused, round % 2 ? ACTION_WRITE : ACTION_READ);
	}
	trial_detail(t, "%u refusals among %u good operations", round, round * BYSTANDERS);
}
