// SPDX-License-Identifier: GPL-2.0
/*
 * A plugin for QEMU that counts how often each block of a guest's code runs, and for whom.
 *
 * Code in a declared range belongs to that range's owner, and user space to the program. All
 * other code (memcpy, the allocators, the scheduler) belongs to the owner that ran last.
 * The plugin shares one file with meter.py, which declares the ranges and reads the counts.
 */
#include <fcntl.h>
#include <search.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "qemu_plugin.h"

int qemu_plugin_version = 1;

/* meter.py has the same three numbers, and the same layout. */
constexpr size_t OWNERS = 4;
constexpr size_t RANGES = 8;
constexpr size_t BLOCKS = 1 << 20;

enum { PROGRAM };

struct block {
	uint64_t address;
	uint64_t instructions;
	uint64_t runs[OWNERS];
};

static struct {
	uint64_t start_at, stop_at;	/* counting starts and stops when the guest gets there */
	struct {
		uint64_t start, size, owner;
	} ranges[RANGES];
	uint64_t nr_blocks;
	struct block blocks[BLOCKS];
} *shared;

static uint64_t owner;
static bool counting;

static void run(unsigned int, void *data)
{
	struct block *block = data;

	if (block->address == shared->start_at || block->address == shared->stop_at)
		counting = block->address == shared->start_at;
	if (!counting)
		return;
	if (!(block->address >> 63))
		owner = PROGRAM;
	for (size_t i = 0; i < RANGES && shared->ranges[i].size; i++)
		if (block->address - shared->ranges[i].start < shared->ranges[i].size)
			owner = shared->ranges[i].owner;
	block->runs[owner]++;
}

static int compare(const void *one, const void *other)
{
	return memcmp(one, other, offsetof(struct block, runs));
}

/* QEMU translates some code again and again, so a block that is known keeps its place. */
static void translated(uint64_t, struct qemu_plugin_tb *tb)
{
	struct block *next = &shared->blocks[shared->nr_blocks], *block;
	static void *known;

	next->address = qemu_plugin_tb_vaddr(tb);
	next->instructions = qemu_plugin_tb_n_insns(tb);
	block = *(struct block **)tsearch(next, &known, compare);
	if (block == next && ++shared->nr_blocks == BLOCKS)
		abort();
	qemu_plugin_register_vcpu_tb_exec_cb(tb, run, 0, block);
}

/* The one argument is counts=PATH. */
int qemu_plugin_install(uint64_t id, const void *, int, char **argv)
{
	shared = mmap(nullptr, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED,
		      open(strchr(argv[0], '=') + 1, O_RDWR), 0);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	return shared == MAP_FAILED;
}
