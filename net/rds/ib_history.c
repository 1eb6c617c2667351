// SPDX-License-Identifier: GPL-2.0
/*
 * The keys issued lately, whatever MR or device they came from.
 *
 * Each era of keys sets bits in a bitmap of its own, and a new era takes over
 * the oldest bitmap. A recent key is therefore never missed. Up to about one
 * in eleven of the others is taken for issued too, which only skips it.
 */
#include <linux/bitmap.h>
#include <linux/hash.h>

#include "ib_history.h"

#define KEYS_PER_ERA	(RDS_IB_HISTORY_SPAN / (RDS_IB_HISTORY_ERAS - 1))

/* May @key have been issued lately? Context: Any, under the owner's lock. */
bool rds_ib_history_has(const struct rds_ib_history *history, u32 key)
{
	u32 bit = hash_32(key, RDS_IB_HISTORY_ORDER);

	for (int era = 0; era < RDS_IB_HISTORY_ERAS; era++)
		if (test_bit(bit, history->seen[era]))
			return true;
	return false;
}

/* Note that @key is being issued. Context: Any, under the owner's lock. */
void rds_ib_history_add(struct rds_ib_history *history, u32 key)
{
	if (history->added == KEYS_PER_ERA) {
		history->era = (history->era + 1) % RDS_IB_HISTORY_ERAS;
		history->added = 0;
		bitmap_zero(history->seen[history->era], 1 << RDS_IB_HISTORY_ORDER);
	}
	__set_bit(hash_32(key, RDS_IB_HISTORY_ORDER), history->seen[history->era]);
	history->added++;
}
