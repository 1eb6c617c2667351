/* SPDX-License-Identifier: GPL-2.0 */
/* Any hash will do here, as long as it reads all the bytes that it is given. */
#ifndef SHIM_LINUX_JHASH_H
#define SHIM_LINUX_JHASH_H

#include "../kernel.h"

static inline u32 jhash(const void *data, u32 len, u32 seed)
{
	for (u32 i = 0; i < len; i++)
		seed = seed * 31 + ((const u8 *)data)[i];
	return seed;
}

static inline u32 jhash_3words(u32 a, u32 b, u32 c, u32 seed)
{
	return jhash((u32[]){ a, b, c }, 3 * sizeof(u32), seed);
}

#endif
