/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's types and helpers that the protocol layer uses, on top of the C library. */
#ifndef SHIM_KERNEL_H
#define SHIM_KERNEL_H

#include <assert.h>
#include <endian.h>
#include <linux/types.h>
#include <netinet/in.h>
#include <string.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s32 s32;

#define BIT(n)			(1UL << (n))
#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))

#define cpu_to_be16		htobe16
#define cpu_to_be32		htobe32
#define cpu_to_be64		htobe64
#define be16_to_cpu		be16toh
#define be32_to_cpu		be32toh
#define be64_to_cpu		be64toh

static inline u64 min(u64 a, u64 b)
{
	return a < b ? a : b;
}

static inline u64 max(u64 a, u64 b)
{
	return a > b ? a : b;
}

static inline u32 DIV_ROUND_UP(u32 n, u32 unit)
{
	return (n + unit - 1) / unit;
}

#define min_t(type, a, b)	min((type)(a), (type)(b))

#endif
