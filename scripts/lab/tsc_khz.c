// SPDX-License-Identifier: GPL-2.0
/* Print the frequency of this machine's time stamp counter, which its VMs share, in kHz. */
#include <stdio.h>
#include <time.h>
#include <x86intrin.h>

constexpr int TRIES = 20;

struct reading {
	unsigned long long ticks;
	long long ns;
};

/* Both clocks at one moment: of several tries, the one that was held up least. */
static struct reading read_clocks(void)
{
	unsigned long long shortest = ~0ULL;
	struct reading best = {};

	for (int i = 0; i < TRIES; i++) {
		unsigned long long before = __rdtsc();
		unsigned long long took;
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC, &now);
		took = __rdtsc() - before;
		if (took < shortest) {
			shortest = took;
			best.ticks = before;
			best.ns = now.tv_sec * 1000000000LL + now.tv_nsec;
		}
	}
	return best;
}

int main(void)
{
	struct reading start = read_clocks();
	struct reading end;

	nanosleep(&(struct timespec){ .tv_nsec = 20000000 }, nullptr);
	end = read_clocks();
	printf("%llu\n", (end.ticks - start.ticks) * 1000000 / (end.ns - start.ns));
	return 0;
}
