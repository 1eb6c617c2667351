// SPDX-License-Identifier: GPL-2.0
/*
 * The memory that qualify transfers to and from, on both hosts. The guards are the
 * rest of the data's first and last pages and a little more, so they show a
 * transfer that overruns, and a bounce buffer that is copied back whole.
 */
#include <stdint.h>
#include <unistd.h>

#include "buffer.h"
#include "pattern.h"
#include "util.h"

constexpr size_t GUARD_BEYOND_PAGE = 64;

static __u64 pattern_seed, patterns_used;

size_t page_size(void)
{
	return sysconf(_SC_PAGESIZE);
}

void seed_patterns(__u64 seed)
{
	pattern_seed = seed;
}

__u64 fresh_pattern(void)
{
	return pattern_flow(pattern_seed, patterns_used++);
}

__u64 random_below(__u64 limit)
{
	/* The second round hides the even steps between one pattern and the next. */
	return pattern_flow(fresh_pattern(), 0) % limit;
}

static size_t front_guard_len(const struct buffer *buffer)
{
	return (uintptr_t)buffer->data % page_size() + GUARD_BEYOND_PAGE;
}

static size_t back_guard_len(const struct buffer *buffer)
{
	return -((uintptr_t)buffer->data + buffer->size) % page_size() + GUARD_BEYOND_PAGE;
}

void buffer_place(struct buffer *buffer, size_t size, size_t offset, __u64 pattern)
{
	if (!buffer->memory)
		buffer->memory = alloc_pages(MIB + 3 * page_size());
	buffer->data = buffer->memory + page_size() + offset % page_size();
	buffer->size = size;
	buffer_fill(buffer, pattern);
	buffer_fill_guards(buffer);
}

void buffer_fill(struct buffer *buffer, __u64 pattern)
{
	buffer->pattern = pattern;
	pattern_fill(buffer->data, buffer->size, pattern, PATTERN_FULL);
}

void buffer_fill_guards(struct buffer *buffer)
{
	size_t front = front_guard_len(buffer);

	buffer->guard_pattern = fresh_pattern();
	pattern_fill(buffer->data - front, front, buffer->guard_pattern, PATTERN_FULL);
	pattern_fill(buffer->data + buffer->size, back_guard_len(buffer),
		     ~buffer->guard_pattern, PATTERN_FULL);
}

ssize_t buffer_mismatch(const struct buffer *buffer, __u64 pattern)
{
	return pattern_check(buffer->data, buffer->size, pattern, PATTERN_FULL);
}

bool buffer_guards_intact(const struct buffer *buffer)
{
	size_t front = front_guard_len(buffer);

	if (pattern_check(buffer->data - front, front, buffer->guard_pattern, PATTERN_FULL) >= 0)
		return false;
	return pattern_check(buffer->data + buffer->size, back_guard_len(buffer),
			     ~buffer->guard_pattern, PATTERN_FULL) < 0;
}
