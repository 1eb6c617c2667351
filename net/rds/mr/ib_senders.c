// SPDX-License-Identifier: GPL-2.0
/*
 * The live senders on a device, for the rare times at which the memory layer must have them
 * push: to claim registrations if there is no loopback QP, and after a trial of atomics.
 */
#include "ib_mr_priv.h"

/* Set up the list of a new device. Context: Any. */
void rds_ib_senders_init(struct rds_ib_device *dev)
{
	spin_lock_init(&rds_ib_mr_device(dev)->senders_lock);
	INIT_LIST_HEAD(&rds_ib_mr_device(dev)->senders);
}

/* Note a sender that has become live. Context: Process or softirq. Takes the senders' lock. */
void rds_ib_senders_add(struct rds_ib_device *dev, struct rds_ib_sender *sender)
{
	struct rds_ib_mr_device *mr_dev = rds_ib_mr_device(dev);

	spin_lock_bh(&mr_dev->senders_lock);
	list_add(&sender->node, &mr_dev->senders);
	spin_unlock_bh(&mr_dev->senders_lock);
	rds_ib_reg_hurry(dev);
}

/*
 * Forget a sender that pushes no more. Its work is then not queued again, and it is not woken
 * after an RCU grace period. Context: As above.
 */
void rds_ib_senders_remove(struct rds_ib_device *dev, struct rds_ib_sender *sender)
{
	struct rds_ib_mr_device *mr_dev = rds_ib_mr_device(dev);

	spin_lock_bh(&mr_dev->senders_lock);
	list_del_init(&sender->node);
	spin_unlock_bh(&mr_dev->senders_lock);
	rds_ib_reg_forget(sender);
}

/* Tell whether there is any. Context: Any; the answer is a hint. */
bool rds_ib_senders_exist(struct rds_ib_device *dev)
{
	return !list_empty(&rds_ib_mr_device(dev)->senders);
}

/* Have the senders push in turn, one at each call. Return false if there is none. */
bool rds_ib_senders_wake_next(struct rds_ib_device *dev)
{
	struct rds_ib_mr_device *mr_dev = rds_ib_mr_device(dev);
	struct rds_ib_sender *sender;

	spin_lock_bh(&mr_dev->senders_lock);
	sender = list_first_entry_or_null(&mr_dev->senders, struct rds_ib_sender, node);
	if (sender) {
		list_rotate_left(&mr_dev->senders);
		queue_work(rds_ib_wq, sender->work);
	}
	spin_unlock_bh(&mr_dev->senders_lock);
	return sender;
}

/* Have all of them push. Context: Process or softirq. Takes the senders' lock. */
void rds_ib_senders_wake(struct rds_ib_device *dev)
{
	struct rds_ib_mr_device *mr_dev = rds_ib_mr_device(dev);
	struct rds_ib_sender *sender;

	spin_lock_bh(&mr_dev->senders_lock);
	list_for_each_entry(sender, &mr_dev->senders, node)
		queue_work(rds_ib_wq, sender->work);
	spin_unlock_bh(&mr_dev->senders_lock);
}
