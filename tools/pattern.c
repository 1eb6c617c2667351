// SPDX-License-Identifier: GPL-2.0
/*
 * Test data in which every word depends on a key and on its offset, so that
 * stale, misplaced and misdirected bytes all show.
 */
#include <endian.h>
#include <string.h>

#include "pattern.h"

constexpr size_t WORD = sizeof(__u64);

/* Any odd numbers with well-mixed bits would do. */
constexpr __u64 FLOW_STEP = 0xd1b54a32d192ed03;
constexpr __u64 MESSAGE_STEP = 0x9e3779b97f4a7c15;
constexpr __u64 OFFSET_STEP = 0xc2b2ae3d27d4eb4f;

__u64 pattern_flow(__u64 seed, __u64 flow)
{
	__u64 key = (seed * MESSAGE_STEP + flow + 1) * FLOW_STEP;

	return key ^ key >> 29;
}

__u64 pattern_key(__u64 flow_key, __u64 seq)
{
	return flow_key + seq * MESSAGE_STEP;
}

/* Low byte first: it is the one that changes with every message. */
static __u64 word_at(__u64 key, size_t offset)
{
	return htole64(key + offset * OFFSET_STEP);
}

static size_t next_offset(size_t offset, size_t len, size_t stride)
{
	size_t tail = len < WORD ? 0 : (len - WORD) & ~(WORD - 1);

	if (offset >= tail)
		return offset + WORD;
	return offset + stride < tail ? offset + stride : tail;
}

void pattern_fill(void *data, size_t len, __u64 key, size_t stride)
{
	for (size_t at = 0; at < len; at = next_offset(at, len, stride)) {
		__u64 word = word_at(key, at);

		/* A constant length makes the usual case a single store. */
		if (len - at >= WORD)
			memcpy(data + at, &word, WORD);
		else
			memcpy(data + at, &word, len - at);
	}
}

ssize_t pattern_check(const void *data, size_t len, __u64 key, size_t stride)
{
	for (size_t at = 0; at < len; at = next_offset(at, len, stride)) {
		__u64 word = word_at(key, at);

		if (len - at >= WORD ? memcmp(data + at, &word, WORD) :
				       memcmp(data + at, &word, len - at))
			return at;
	}
	return -1;
}
