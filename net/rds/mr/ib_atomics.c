// SPDX-License-Identifier: GPL-2.0
/*
 * Which atomics a device does for the kernel. Drivers advertise some that they then refuse
 * or get wrong, so the device is tried on a word of our own, on a QP of its own.
 *
 * Whether a key may allow a peer's atomics is tried before the first registration, by a
 * REG_MR that sends no packet. The device's own atomics are tried by a worker when a program
 * first asks for one. Only the messages behind that atomic wait for the answer, and only once.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "ib_mr_priv.h"

#define TRIES		3
#define RETRY_INTERVAL	(30 * HZ)
/* No two bytes are alike, so a wrong byte order shows. */
#define SEED		0x0102030405060708ULL

/* Each request finds SEED in the word, and must fetch that and leave @result. */
static const struct rds_ib_trial {
	struct ib_atomic_wr request;
	u64 result;
} rds_ib_trials[] = {
	{
		{ .wr.opcode = IB_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 0xf9 },
		SEED + 0xf9,
	}, {
		{ .wr.opcode = IB_WR_ATOMIC_CMP_AND_SWP, .compare_add = SEED, .swap = 0xa1b2 },
		0xa1b2,
	}, {
		{
			.wr.opcode = IB_WR_MASKED_ATOMIC_FETCH_AND_ADD,
			.compare_add = 0xf9, .compare_add_mask = 0x80,
		},
		(SEED & ~0xffULL) | 0x01,
	}, {
		{
			.wr.opcode = IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
			.compare_add = SEED & 0xff, .compare_add_mask = 0xff,
			.swap = 0xa1b2, .swap_mask = 0xff00,
		},
		(SEED & ~0xff00ULL) | 0xa100,
	},
};

/* The memory of a trial */
struct rds_ib_trial_words {
	u64 target;
	u64 fetched;
};

static struct rds_ib_atomics *rds_ib_atomics(struct rds_ib_device *dev)
{
	return &rds_ib_mr_device(dev)->atomics;
}

/* Register the mapped words of @sg for atomics, and then run @trial on them unless it is NULL. */
static int rds_ib_trial_post(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			     struct scatterlist *sg, const struct rds_ib_trial *trial)
{
	struct ib_mr *mr = ib_alloc_mr(dev->pd, IB_MR_TYPE_MEM_REG, 1);
	struct rds_ib_cursor words = { .sg = sg, .left = sg->length };
	struct ib_sge fetched = {
		.addr = sg_dma_address(sg) + offsetof(struct rds_ib_trial_words, fetched),
		.length = sizeof(u64),
		.lkey = dev->pd->local_dma_lkey,
	};
	struct ib_reg_wr reg = {
		.wr.opcode = IB_WR_REG_MR,
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_ATOMIC,
	};
	struct ib_atomic_wr atomic;
	int ret = -EAGAIN;

	if (IS_ERR(mr))
		return ret;
	reg.mr = mr;
	reg.key = mr->rkey;
	if (rds_ib_map_mr(dev, mr, &words, words.left)) {
		if (trial) {
			atomic = trial->request;
			atomic.wr.sg_list = &fetched;
			atomic.wr.num_sge = 1;
			atomic.rkey = mr->rkey;
			atomic.remote_addr = mr->iova;
			reg.wr.next = &atomic.wr;
		}
		ret = rds_ib_loopback_run_once(dev, addr, &reg.wr);
	}
	ib_dereg_mr(mr);
	return ret;
}

static int rds_ib_trial_run_once(struct rds_ib_device *dev, const struct rds_ib_address *addr,
				 const struct rds_ib_trial *trial)
{
	struct rds_ib_trial_words *words = (void *)get_zeroed_page(GFP_KERNEL);
	struct scatterlist sg;
	int ret = -EAGAIN;

	if (!words)
		return ret;
	words->target = SEED;
	sg_init_one(&sg, words, sizeof(*words));
	if (rds_ib_map_sg(dev->ib, &sg, 1, DMA_BIDIRECTIONAL, 0)) {
		ret = rds_ib_trial_post(dev, addr, &sg, trial);
		rds_ib_unmap_sg(dev->ib, &sg, 1, DMA_BIDIRECTIONAL, 0);
	}
	if (!ret && trial && (words->fetched != SEED || words->target != trial->result))
		ret = -EIO;
	free_page((unsigned long)words);
	return ret;
}

/* Return 0 if it works, -EAGAIN if that is still open, and another errno if it does not. */
static int rds_ib_trial_run(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			    const struct rds_ib_trial *trial)
{
	int ret = -EAGAIN;

	for (int try = 0; try < TRIES && ret == -EAGAIN && !rds_ib_loopback_is_missing(dev); try++)
		ret = rds_ib_trial_run_once(dev, addr, trial);
	return ret;
}

/* Return the opcodes that the device's driver advertises, each as its bit. */
static u32 rds_ib_atomics_advertised(const struct rds_ib_device *dev)
{
	u32 opcodes = BIT(IB_WR_ATOMIC_FETCH_AND_ADD) | BIT(IB_WR_ATOMIC_CMP_AND_SWP);

	if (dev->ib->attrs.atomic_cap == IB_ATOMIC_NONE ||
	    rds_ib_device_has(dev, RDS_IB_QUIRK_POSTS_NO_ATOMICS))
		return 0;
	if (dev->ib->attrs.masked_atomic_cap != IB_ATOMIC_NONE)
		opcodes |= BIT(IB_WR_MASKED_ATOMIC_FETCH_AND_ADD) |
			   BIT(IB_WR_MASKED_ATOMIC_CMP_AND_SWP);
	return opcodes;
}

static void rds_ib_atomics_worker(struct work_struct *work)
{
	struct rds_ib_mr_device *mr_dev = container_of(work, typeof(*mr_dev), atomics.work);
	struct rds_ib_device *dev = mr_dev->pools[RDS_IB_POOL_8K].dev;
	struct rds_ib_atomics *atomics = &mr_dev->atomics;
	u32 untried = atomics->untried, working = 0;
	int ret = 0;

	if (!rds_ib_device_tryget(dev))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(rds_ib_trials) && ret != -EAGAIN; i++) {
		u32 opcode = BIT(rds_ib_trials[i].request.wr.opcode);

		if (!(untried & opcode))
			continue;
		ret = rds_ib_trial_run(dev, &atomics->addr, &rds_ib_trials[i]);
		untried &= ret == -EAGAIN ? U32_MAX : ~opcode;
		working |= ret ? 0 : opcode;
	}
	if (untried || working != atomics->untried)
		pr_warn("%s %s some atomics that it advertises: those are refused\n",
			dev_name(&dev->ib->dev), untried ? "could not be tried on" : "fails");

	spin_lock_bh(&atomics->lock);
	atomics->untried = untried;
	atomics->working |= working;
	atomics->tried_at = jiffies;
	atomics->has_tried = true;
	atomics->trying = false;
	spin_unlock_bh(&atomics->lock);
	rds_ib_senders_wake(dev);
	rds_ib_device_put(dev);
}

/**
 * rds_ib_atomics_check - tell whether an atomic may be posted
 * @dev: the device, of which the caller is a user
 * @addr: one of its addresses
 * @opcode: of the atomic
 *
 * Context: BHs off. Takes the lock of the device's atomics.
 * Return: 0; -EOPNOTSUPP; or -EINPROGRESS, and the device's senders are woken once it is known.
 */
int rds_ib_atomics_check(struct rds_ib_device *dev, const struct rds_ib_address *addr,
			 enum ib_wr_opcode opcode)
{
	struct rds_ib_atomics *atomics = rds_ib_atomics(dev);
	int ret = -EOPNOTSUPP;

	if (READ_ONCE(atomics->working) & BIT(opcode))
		return 0;
	spin_lock(&atomics->lock);
	if (atomics->working & BIT(opcode)) {
		ret = 0;
	} else if (atomics->untried & BIT(opcode)) {
		if (!atomics->trying &&
		    !(atomics->has_tried && rds_ib_is_within(atomics->tried_at, RETRY_INTERVAL))) {
			atomics->trying = true;
			atomics->addr = *addr;
			queue_work(rds_ib_wq, &atomics->work);
		}
		if (!atomics->has_tried)
			ret = -EINPROGRESS;
	}
	spin_unlock(&atomics->lock);
	return ret;
}

/**
 * rds_ib_atomics_access - tell whether a new key may allow atomics
 * @dev: the device, of which the caller is a user
 * @addr: one of its addresses
 *
 * Context: Process; sleeps until a trial has told. Not in a CM handler.
 * Return: IB_ACCESS_REMOTE_ATOMIC or 0; or -EAGAIN if the trial has had no result.
 */
int rds_ib_atomics_access(struct rds_ib_device *dev, const struct rds_ib_address *addr)
{
	struct rds_ib_atomics *atomics = rds_ib_atomics(dev);
	int verdict = READ_ONCE(atomics->access_verdict);

	/* Callers that come at once each make a trial, and get the same answer. */
	if (verdict == -EAGAIN) {
		verdict = rds_ib_trial_run(dev, addr, NULL);
		if (verdict != -EAGAIN)
			WRITE_ONCE(atomics->access_verdict, verdict);
	}
	/* With no QP to try it on, a driver that takes atomics itself is believed. */
	if (verdict == -EAGAIN && rds_ib_loopback_is_missing(dev))
		verdict = rds_ib_atomics_advertised(dev) ? 0 : -EIO;
	if (verdict == -EAGAIN)
		return verdict;
	return verdict ? 0 : IB_ACCESS_REMOTE_ATOMIC;
}

/* Set up a new device, of which nothing is known. Context: Any. */
void rds_ib_atomics_init(struct rds_ib_device *dev)
{
	struct rds_ib_atomics *atomics = rds_ib_atomics(dev);

	spin_lock_init(&atomics->lock);
	INIT_WORK(&atomics->work, rds_ib_atomics_worker);
	atomics->untried = rds_ib_atomics_advertised(dev);
	atomics->access_verdict = dev->ib->attrs.atomic_cap == IB_ATOMIC_NONE ? -EIO : -EAGAIN;
}

/* Stop the worker of a device that has no users left. Context: Process; sleeps. */
void rds_ib_atomics_exit(struct rds_ib_device *dev)
{
	cancel_work_sync(&rds_ib_atomics(dev)->work);
}
