# SPDX-License-Identifier: GPL-2.0
#
# make [O=dir]   builds dir/rds-bench; a relative dir starts from this folder

O ?= .
CFLAGS ?= -O2 -g

REQUIRED := -std=gnu11 -D_GNU_SOURCE -D__SANE_USERSPACE_TYPES__ -Wall -Wextra
SOURCES := channel.c client.c main.c meter.c note.c params.c pattern.c rdma.c \
	   rdsock.c receive.c rpc.c server.c session.c socket.c solo.c \
	   stream.c util.c watchdog.c

$(O)/rds-bench: $(SOURCES) $(wildcard *.h) $(MAKEFILE_LIST)
	@mkdir -p $(O)
	$(CC) $(REQUIRED) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(SOURCES)

clean:
	$(RM) $(O)/rds-bench

.PHONY: clean
