# SPDX-License-Identifier: GPL-2.0
# The lab's programs, of which all but tsc-khz and meter.so run in its guests. O= is where they go.
top := ../..
CFLAGS := -O2 -Werror

.PHONY: all shipped
all: shipped $(O)/agent $(O)/rds-peer $(O)/tsc-khz $(O)/meter.so

include $(top)/scripts/user-space.mk

shipped:
	$(MAKE) -C $(top)/tools O=$(O)
	$(MAKE) -C $(top)/examples O=$(O)

# Static, since a fork then has fewer mappings to copy.
$(O)/agent: agent.c | check-compiler
	$(CC) $(USER_CFLAGS) $(CFLAGS) -static -o $@ $<

$(O)/rds-peer: $(wildcard $(top)/tests/socket/peer*.[ch]) | check-compiler
	$(CC) $(USER_CFLAGS) $(CFLAGS) -o $@ $(filter %.c,$^) -lrdmacm -libverbs

$(O)/tsc-khz: tsc_khz.c | check-compiler
	$(CC) $(USER_CFLAGS) $(CFLAGS) -o $@ $<

$(O)/meter.so: meter_plugin.c qemu_plugin.h | check-compiler
	$(CC) $(USER_CFLAGS) $(CFLAGS) -shared -fPIC -o $@ $<
