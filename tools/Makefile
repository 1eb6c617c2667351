# SPDX-License-Identifier: GPL-2.0
#
# make [O=dir]   builds dir/rds-bench; a relative dir starts from this folder

O ?= .
CFLAGS ?= -O2 -g

include ../scripts/user-space.mk

SOURCES := channel.c client.c main.c meter.c note.c params.c pattern.c rdma.c \
	   rdsock.c receive.c rpc.c server.c session.c socket.c solo.c \
	   stream.c util.c watchdog.c

$(O)/rds-bench: $(SOURCES) $(wildcard *.h) $(MAKEFILE_LIST) | check-compiler
	@mkdir -p $(O)
	$(CC) $(USER_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(SOURCES)

clean:
	$(RM) $(O)/rds-bench

.PHONY: clean
