/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_PATTERN_H
#define TOOLS_PATTERN_H

#include <sys/types.h>

#include <linux/types.h>

/* Strides: the distance between stamped words. The last 8 bytes always are. */
constexpr size_t PATTERN_FULL = 8;
constexpr size_t PATTERN_SAMPLE = 512;

/* Returns the key of message 0 of one of the flows that share @seed. */
__u64 pattern_flow(__u64 seed, __u64 flow);
/* Returns the key of message @seq. Neighbours differ even in the first byte. */
__u64 pattern_key(__u64 flow_key, __u64 seq);

void pattern_fill(void *data, size_t len, __u64 key, size_t stride);
/* Returns the offset of the first wrong word, or -1 if there is none. */
[[nodiscard]] ssize_t pattern_check(const void *data, size_t len, __u64 key, size_t stride);

#endif
