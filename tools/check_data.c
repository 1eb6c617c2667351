// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that the right bytes arrive, and that no others change. A sweep takes the
 * sizes at which something changes, and then random ones until its time is up.
 */
#include "checks.h"
#include "key.h"
#include "session.h"
#include "socket.h"

constexpr unsigned int MESSAGE_BURST = 4;
constexpr unsigned int MOST_PIECES = 16;
constexpr __u64 REFILL_WAIT_MS = 300;

/* An offset of -1 is the last byte of a page. */
struct shape {
	size_t size, offset;
};

static size_t at_most(size_t value, size_t limit)
{
	return value < limit ? value : limit;
}

/* Returns 1 byte to 1 MiB, with about as many in each power of two. */
static size_t random_size(void)
{
	return 1 + random_below(2ULL << random_below(20));
}

void check_messages(struct trial *t)
{
	static const size_t edges[] = { 0, 1, 63, 4095, 4096, 4097, 8193, 65537, MIB };
	size_t capacity;
	unsigned int i;

	trial_connect(t, 1, 1);
	capacity = at_most(t->ch->session->capacity, MIB);
	for (i = 0; i < ARRAY_SIZE(edges) || trial_has_time(t, 1); i++) {
		size_t size = at_most(i < ARRAY_SIZE(edges) ? edges[i] : random_size(), capacity);

		/* A burst that congested a port could leave both sides waiting to send. */
		server_echo(t->ch, size, size * MESSAGE_BURST < capacity ? MESSAGE_BURST : 1);
	}
	trial_detail(t, "%u sizes from 0 to %zu bytes", i, capacity);
}

static bool can_register(const struct trial *t, int fd, size_t pages)
{
	static struct key key;
	size_t span = pages * page_size();

	/* Only an unaligned region can span more than 1 MiB. */
	key_prepare(&key, at_most(span, MIB), span > MIB, 0);
	if (!key_try_ping(t, &key, fd))
		return false;
	await_pong(fd);
	key_free(&key, true);
	return true;
}

/* Returns the length of the most pages that one region can touch. */
static size_t find_largest_span(const struct trial *t)
{
	size_t good = 0, bad = MIB / page_size() + 2;
	int fd = key_open_socket(t);

	for (size_t pages = bad - 1; pages > good; pages = (good + bad) / 2)
		if (can_register(t, fd, pages))
			good = pages;
		else
			bad = pages;
	if (!good)
		fail("expected a region of one page to be possible, but got EMSGSIZE");
	return good * page_size();
}

void check_largest(struct trial *t)
{
	size_t span;

	trial_connect(t, 1, 1);
	span = find_largest_span(t);
	t->result->largest_region = at_most(span, MIB);
	trial_detail(t, "%llu bytes%s", t->result->largest_region,
		     span > MIB ? "" : ", if the region starts on a page");
}

/* The keys lack RDS_RDMA_READWRITE, which must make no difference. */
static void transfer(struct trial *t, size_t size, size_t offset, size_t span)
{
	static struct key key;
	struct order order;

	offset %= page_size();
	key_prepare(&key, at_most(size, span - offset), offset, RDS_RDMA_USE_ONCE);
	order = key_order(&key, t->variant);
	order.local_offset = random_below(page_size());
	order.pieces = 1 + random_below(at_most(order.size, MOST_PIECES));
	key_expect_success(&key, key_send(t, &key, order));
}

void check_transfers(struct trial *t)
{
	static const struct shape edges[] = {
		{ 1, 0 }, { 1, -1 }, { 2, -1 }, { 4096, 0 }, { 4096, 1 }, { 8192, -1 },
		{ 8193, 0 }, { 70001, 123 }, { MIB, 1 },
	};
	unsigned int count;
	size_t span;

	trial_connect(t, 1, 1);
	span = find_largest_span(t);
	for (count = 0; count < ARRAY_SIZE(edges); count++)
		transfer(t, edges[count].size, edges[count].offset, span);
	for (; trial_has_time(t, 1); count++)
		transfer(t, random_size(), random_below(page_size()), span);
	trial_detail(t, "%u sizes and offsets", count);
}

/* How a program can be done with a key when it takes its buffer back. */
enum ending { USED_ONCE, FREED, INVALIDATED, KEPT, ENDINGS };

static void use_and_refill(struct trial *t, struct key *key, enum action action,
			   enum ending ending)
{
	const struct job *job;

	key_prepare(key, 6000, 100, ending == USED_ONCE ? RDS_RDMA_USE_ONCE : 0);
	job = key_send(t, key, key_order(key, action));
	key_expect_reply(key, job);
	if (ending == FREED || ending == INVALIDATED)
		key_free(key, ending == INVALIDATED);
	buffer_fill(&key->buffer, fresh_pattern());
	job_expect_success(job);
}

/* A bounce buffer that is copied back when the key dies would undo the refill. */
void check_refill(struct trial *t)
{
	static const char *const names[] = { "use-once", "freed", "invalidated", "kept" };
	static struct key keys[2 * ENDINGS];
	char when[FAIL_TEXT_MAX];

	trial_connect(t, 1, 1);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		use_and_refill(t, &keys[i], i % 2 ? ACTION_READ : ACTION_WRITE, i / 2);
	trial_sleep(REFILL_WAIT_MS);
	/* A key that has outlived the wait must do no harm either. */
	key_flush(keys);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		snprintf(when, sizeof(when), "to last %llu ms from their refill (%s, %s key)",
			 REFILL_WAIT_MS, i % 2 ? "READ" : "WRITE", names[i / 2]);
		key_expect_intact(&keys[i], when);
	}
}

/* A bounce buffer of whole pages would put the old neighbours back. */
void check_neighbours(struct trial *t)
{
	static const struct shape shapes[] = { { 1, 2001 }, { 8192, -1 }, { 20001, 1003 } };
	static struct key key;

	trial_connect(t, 1, 1);
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		key_prepare(&key, shapes[i].size, shapes[i].offset, 0);
		key_share(t, &key);
		buffer_fill_guards(&key.buffer);
		key_use(t->ch, &key, ACTION_WRITE);
		buffer_fill_guards(&key.buffer);
		key_free(&key, true);
		key_expect_intact(&key, "after their key has died");
	}
}
