// SPDX-License-Identifier: GPL-2.0
/* The wire format of qualify's orders and their outcomes: big-endian words. */
#include <endian.h>
#include <string.h>

#include "order.h"

static_assert(sizeof(struct outcome) <= sizeof(struct order));
static_assert(sizeof(struct order) <= NOTE_BODY_MAX);

/* The same swap serves both directions. */
static void swap_words(void *to, const void *from, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(__u64)) {
		__u64 word;

		memcpy(&word, from + at, sizeof(word));
		word = htobe64(word);
		memcpy(to + at, &word, sizeof(word));
	}
}

void order_send(struct channel *ch, struct note head, const void *fields, size_t size)
{
	char body[sizeof(struct order)];

	swap_words(body, fields, size);
	head.body = body;
	head.body_len = size;
	channel_send(ch, &head);
}

bool order_decode(const struct note *note, void *fields, size_t size)
{
	if (note->slot >= ORDER_SLOTS || note->body_len < size)
		return false;
	swap_words(fields, note->body, size);
	return true;
}

const char *action_name(enum action action)
{
	switch (action) {
	case ACTION_WRITE:
		return "WRITE";
	case ACTION_READ:
		return "READ";
	case ACTION_ATOMIC:
		return "atomic";
	default:
		return "answer";
	}
}
