# SPDX-License-Identifier: GPL-2.0
# What the makefiles of the user-space programs share. A program is compiled with $(USER_CFLAGS),
# and has check-compiler as an order-only prerequisite.

# __SANE_USERSPACE_TYPES__ makes __u64 an unsigned long long on every architecture.
USER_CFLAGS := -std=gnu23 -D_GNU_SOURCE -D__SANE_USERSPACE_TYPES__ -Wall -Wextra

includers_goal := $(.DEFAULT_GOAL)

# Clang defines __GNUC__ too, so the test also wants __clang__ left unexpanded.
.PHONY: check-compiler
check-compiler:
	@set -- $$(echo __clang__ __GNUC__ | $(CC) -E -P -x c - 2>/dev/null); \
	test "$$1" = __clang__ && test "$$2" -ge 16 2>/dev/null && exit; \
	found=$$($(CC) --version 2>/dev/null | sed 1q); \
	echo "The compiler," $(CC)", is $${found:-missing or does not run}." \
		"The user-space programs need GCC 16 or newer: set CC to one." \
		"The module alone ('make', 'make install-module') does not." >&2; \
	exit 1

.DEFAULT_GOAL := $(includers_goal)
