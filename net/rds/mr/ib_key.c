// SPDX-License-Identifier: GPL-2.0
/*
 * The choice of a key's value.
 *
 * The device fixes all but the low byte of an MR's key, and may number a new
 * MR, or those of a new device, like an old one. So the choice is checked
 * against the whole host. It is never a key that a socket still holds, on which
 * the socket layer would BUG, nor one issued lately, which a slow peer might use.
 *
 * The history of recent keys has a byte for each hash of a key, which names the era in which
 * that was last issued. So it needs no lock, and nothing is ever cleared. A recent key is never
 * missed. Up to about one in eight of the others is taken for recent too, which only skips it.
 */
#include <linux/hash.h>
#include <linux/rhashtable.h>

#include "ib_mr_priv.h"

#define KEYS_PER_MR	256
#define KEYS_PER_ERA	4096
/* Eras count from 1 to this and then again, since 0 stands for never. */
#define ERAS		255
/* A CPU counts its keys in the history this many at a time. */
#define COUNT_BATCH	16

static DEFINE_PER_CPU(unsigned int, keys_added);
struct rds_ib_history *rds_ib_recent_keys;

/* An MR comes back under a new key with no grace period, but is freed after one. */
static struct rhashtable held_keys;

static const struct rhashtable_params held_params = {
	.key_offset = offsetof(struct rds_ib_mr, key),
	.key_len = sizeof(u32),
	.head_offset = offsetof(struct rds_ib_mr, key_node),
	.nelem_hint = 512,
};

/* Context: Module init. Return: 0 or -ENOMEM. */
int rds_ib_keys_init(void)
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
void rds_ib_keys_exit(void)
{
	rhashtable_destroy(&held_keys);
	kvfree(rds_ib_recent_keys);
}

/* Tell whether @key may have been issued lately. Context: Any. */
bool rds_ib_history_has(const struct rds_ib_history *history, u32 key)
{
	/* Keys that CPUs have yet to count were issued earlier, and make the span longer. */
	u32 recent = DIV_ROUND_UP(RDS_IB_HISTORY_SPAN + COUNT_BATCH * nr_cpu_ids, KEYS_PER_ERA);
	u32 then = READ_ONCE(history->eras[hash_32(key, RDS_IB_HISTORY_ORDER)]);

	/* Another CPU may have seen the next era begin. */
	return then && (READ_ONCE(history->era) + 2 + ERAS - then) % ERAS <= recent + 1;
}

/* Note that @key is being issued. Context: Any. */
void rds_ib_history_add(struct rds_ib_history *history, u32 key)
{
	/* An era that was read long ago must not be written. */
	preempt_disable();
	WRITE_ONCE(history->eras[hash_32(key, RDS_IB_HISTORY_ORDER)], READ_ONCE(history->era) + 1);
	if (!(this_cpu_inc_return(keys_added) % COUNT_BATCH) &&
	    !(atomic_add_return(COUNT_BATCH, &history->added) % KEYS_PER_ERA))
		WRITE_ONCE(history->era, (READ_ONCE(history->era) + 1) % ERAS);
	preempt_enable();
}

static int rds_ib_key_try(struct rds_ib_mr *mr)
{
	int ret;

	/* A cookie of 0 means none. */
	if (!mr->key || rds_ib_history_has(rds_ib_recent_keys, mr->key))
		return -EEXIST;
	ret = rhashtable_lookup_insert_fast(&held_keys, &mr->key_node, held_params);
	if (ret)
		return ret == -EEXIST ? ret : -ENOMEM;
	/* An MR of another device may have had the key in between. */
	if (rds_ib_history_has(rds_ib_recent_keys, mr->key)) {
		rds_ib_key_return(mr);
		return -EEXIST;
	}
	rds_ib_history_add(rds_ib_recent_keys, mr->key);
	return 0;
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
	for (int i = 0; i < KEYS_PER_MR && ret == -EEXIST; i++) {
		mr->key = ib_inc_rkey(mr->key);
		ret = rds_ib_key_try(mr);
	}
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
