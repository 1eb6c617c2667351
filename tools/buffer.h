/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_BUFFER_H
#define TOOLS_BUFFER_H

#include <sys/types.h>

#include <linux/types.h>

/* Up to 1 MiB of test data at any offset in a page, between two guards. */
struct buffer {
	void *memory;
	void *data;
	size_t size;
	__u64 pattern;		/* that the data should have */
	__u64 guard_pattern;
};

size_t page_size(void);
/* Returns a pattern that this process has not yet used. */
__u64 fresh_pattern(void);
/* Varies the patterns, and the choices of random_below(). */
void seed_patterns(__u64 seed);
__u64 random_below(__u64 limit);

/* Lays out a buffer that is zeroed or has been used before, and fills all of it. */
void buffer_place(struct buffer *buffer, size_t size, size_t offset, __u64 pattern);
void buffer_fill(struct buffer *buffer, __u64 pattern);
void buffer_fill_guards(struct buffer *buffer);

/* Returns the offset of the first word that lacks @pattern, or -1. */
[[nodiscard]] ssize_t buffer_mismatch(const struct buffer *buffer, __u64 pattern);
[[nodiscard]] bool buffer_guards_intact(const struct buffer *buffer);

#endif
