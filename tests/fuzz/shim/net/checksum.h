/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SHIM_NET_CHECKSUM_H
#define SHIM_NET_CHECKSUM_H

#include "../kernel.h"

/* The Internet checksum of @words 32-bit words */
static inline __sum16 ip_fast_csum(const void *data, unsigned int words)
{
	const u8 *bytes = data;
	u32 sum = 0;

	for (unsigned int i = 0; i < 4 * words; i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return cpu_to_be16(~sum);
}

#endif
