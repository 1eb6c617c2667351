/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SHIM_LINUX_LOG2_H
#define SHIM_LINUX_LOG2_H

#include "../kernel.h"

static inline u32 roundup_pow_of_two(u32 n)
{
	return n > 1 ? 2U << (31 - __builtin_clz(n - 1)) : 1;
}

#endif
