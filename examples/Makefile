# SPDX-License-Identifier: GPL-2.0
# make [O=/some/folder]   builds the two programs, here or in that folder

O ?= .
CFLAGS ?= -O2 -Wall -Wextra
PROGRAMS := $(O)/rds-example-client $(O)/rds-example-server

.PHONY: all clean
all: $(PROGRAMS)

$(O)/rds-example-%: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<

clean:
	$(RM) $(PROGRAMS)
