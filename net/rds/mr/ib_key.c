// SPDX-License-Identifier: GPL-2.0
/*
 * The choice of a key's value.
 *
 * The device fixes all but the low byte of an MR's key, and may number a new
 * MR, or those of a new device, like an old one. So the choice is checked
 * against the whole host. It is never a key that a socket still holds, on which
 * the socket layer would BUG, nor one issued lately, which a slow peer might use.
 *
 * The history of recent keys is a bitmap of their hashes for each era, and a new
 * era takes over the oldest bitmap. A recent key is therefore never missed. Up to
 * about one in eleven of the others is taken for recent too, which only skips it.
 */
#include <linux/hash.h>
#include <linux/rhashtable.h>

#include "ib_mr_priv.h"

#define KEYS_PER_MR	256
#define KEYS_PER_ERA	(RDS_IB_HISTORY_SPAN / (RDS_IB_HISTORY_ERAS - 1))

/* An MR comes back under a new key with no grace period, but is freed after one. */
static struct rhashtable held_keys;

static const struct rhashtable_params held_params = {
	.key_offset = offsetof(struct rds_ib_mr, key),
	.key_len = sizeof(u32),
	.head_offset = offsetof(struct rds_ib_mr, key_node),
	.nelem_hint = 512,
};

/* This guards the history, and is taken in process context only. */
static DEFINE_SPINLOCK(history_lock);
struct rds_ib_history *rds_ib_recent_keys;

/* Context: Module init, before any device is added. */
int rds_ib_mr_init(void)
{
	int ret;

	rds_ib_recent_keys = kvzalloc(sizeof(*rds_ib_recent_keys), GFP_KERNEL);
	if (!rds_ib_recent_keys)
		return -ENOMEM;
	ret = rhashtable_init(&held_keys, &held_params);
	if (ret)
		kvfree(rds_ib_recent_keys);
	return ret;
}

/* Context: Process, when every key has been returned. */
void rds_ib_mr_exit(void)
{
	rhashtable_destroy(&held_keys);
	kvfree(rds_ib_recent_keys);
}

/* Tell whether @key may have been issued lately. The caller has @history to itself. */
bool rds_ib_history_has(const struct rds_ib_history *history, u32 key)
{
	u32 bit = hash_32(key, RDS_IB_HISTORY_ORDER);

	for (int era = 0; era < RDS_IB_HISTORY_ERAS; era++)
		if (test_bit(bit, history->seen[era]))
			return true;
	return false;
}

/* Note that @key is being issued. The caller has @history to itself. */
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

static int rds_ib_key_try(struct rds_ib_mr *mr)
{
	int ret;

	lockdep_assert_held(&history_lock);
	/* A cookie of 0 means none. */
	if (!mr->key || rds_ib_history_has(rds_ib_recent_keys, mr->key))
		return -EEXIST;
	ret = rhashtable_lookup_insert_fast(&held_keys, &mr->key_node, held_params);
	if (!ret)
		rds_ib_history_add(rds_ib_recent_keys, mr->key);
	return ret && ret != -EEXIST ? -ENOMEM : ret;
}

/**
 * rds_ib_key_issue - choose the key for an MR's next registration
 * @mr: an MR whose key is dead; its @key is set
 *
 * Context: Process.
 * Return: 0; -EEXIST if all keys of this MR are held or recent; or -ENOMEM.
 */
int rds_ib_key_issue(struct rds_ib_mr *mr)
{
	int ret = -EEXIST;

	mr->key = mr->ib->rkey;
	spin_lock(&history_lock);
	for (int i = 0; i < KEYS_PER_MR && ret == -EEXIST; i++) {
		mr->key = ib_inc_rkey(mr->key);
		ret = rds_ib_key_try(mr);
	}
	spin_unlock(&history_lock);
	if (!ret)
		ib_update_fast_reg_key(mr->ib, (u8)mr->key);
	return ret;
}

/* Return the MR that holds @key, or has just held it; or NULL. Context: Under RCU. */
struct rds_ib_mr *rds_ib_key_find(u32 key)
{
	return rhashtable_lookup(&held_keys, &key, held_params);
}

/* Note that no socket holds the key of @mr any more. Context: Process or softirq. */
void rds_ib_key_return(struct rds_ib_mr *mr)
{
	rhashtable_remove_fast(&held_keys, &mr->key_node, held_params);
}
