# SPDX-License-Identifier: GPL-2.0
# make [O=/some/folder]   builds the two programs, here or in that folder

O ?= .
CFLAGS ?= -O2

include ../scripts/user-space.mk

PROGRAMS := $(O)/rds-example-client $(O)/rds-example-server

.PHONY: all clean
all: $(PROGRAMS)

$(O)/rds-example-%: %.c $(MAKEFILE_LIST) | check-compiler
	@mkdir -p $(@D)
	$(CC) $(USER_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<

clean:
	$(RM) $(PROGRAMS)
