# SPDX-License-Identifier: GPL-2.0
# The programs that run in the lab's guests. O= is where they go.
top := ../..
CFLAGS := -O2 -Wall -Wextra -Werror

.PHONY: all shipped
all: shipped $(O)/agent $(O)/rds-peer

shipped:
	$(MAKE) -C $(top)/tools O=$(O)
	$(MAKE) -C $(top)/examples O=$(O)

$(O)/agent: agent.c
	$(CC) $(CFLAGS) -o $@ $<

$(O)/rds-peer: $(wildcard $(top)/tests/socket/peer*.[ch])
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lrdmacm -libverbs
