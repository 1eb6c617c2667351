# SPDX-License-Identifier: GPL-2.0
#
# make [O=dir]   builds dir/rds-bench; a relative dir starts from this folder

O ?= .
CFLAGS ?= -O2 -g

include ../scripts/user-space.mk

SOURCES := buffer.c channel.c check_alive.c check_atomics.c check_data.c \
	   check_dead.c check_rates.c check_refusal.c check_reissue.c client.c \
	   host.c key.c main.c meter.c note.c order.c order_client.c \
	   order_server.c params.c pattern.c qualify.c rdma.c rdsock.c receive.c \
	   report.c rpc.c server.c session.c socket.c solo.c stream.c trial.c \
	   util.c watchdog.c

$(O)/rds-bench: $(SOURCES) $(wildcard *.h) $(MAKEFILE_LIST) | check-compiler
	@mkdir -p $(O)
	$(CC) $(USER_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(SOURCES)

clean:
	$(RM) $(O)/rds-bench

.PHONY: clean
