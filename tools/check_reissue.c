// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that a key's value does not come back within 65,000 registrations. Those of
 * other programs count too, so the check ends when the host has made that many.
 */
#include "checks.h"
#include "key.h"

constexpr size_t DISTANCE = 65000;
constexpr size_t BATCH = 50;
constexpr unsigned int TIME_FACTOR = 3;
/* Stock's keys come back after some hundreds, so a quick run would pass it by luck. */
constexpr size_t FEWEST_ON_STOCK = 2000;

/* A prime, and about twice the number of keys. */
constexpr size_t TABLE_SIZE = 131071;

static_assert(DISTANCE % BATCH == 0);

/* Records registration @number, from 1. Returns the one that had the same key, or 0. */
static size_t remember(__u32 key, size_t number)
{
	static struct { __u32 key, number; } table[TABLE_SIZE];
	size_t at = key % TABLE_SIZE;

	for (; table[at].number; at = (at + 1) % TABLE_SIZE)
		if (table[at].key == key)
			return table[at].number;
	table[at].key = key;
	table[at].number = number;
	return 0;
}

static bool wants_more(const struct trial *t, size_t count)
{
	if (count < FEWEST_ON_STOCK && !host_is_ours(&t->hosts->local))
		return true;
	return count % BATCH || (count < DISTANCE && trial_has_time(t, TIME_FACTOR));
}

/* The first key is held to the end. A key is the lower half of its cookie. */
void check_not_reissued(struct trial *t)
{
	static struct key key;
	size_t count = 0, earlier;
	__u64 before;
	int fd;

	trial_connect(t, 1, 1);
	fd = key_open_socket(t);
	key_prepare(&key, 1, 0, 0);
	before = host_registrations(fd);
	do {
		key_register(t, &key, fd);
		earlier = remember((__u32)key.cookie, ++count);
		if (count > 1)
			key_free(&key, true);
		/* The server gives up a session that stays silent. */
		if (count % BATCH == 0)
			server_sync(t->ch);
	} while (!earlier && wants_more(t, count));

	if (earlier && (earlier == 1 || host_registrations(fd) - before <= DISTANCE))
		fail("expected no key twice in %zu registrations, but %#x came back after %zu",
		     DISTANCE, (__u32)key.cookie, count - earlier);
	trial_detail(t, "%zu registrations", count);
}
