# SPDX-License-Identifier: GPL-2.0
# README.md and docs/testing.md list the targets. The module's own kbuild file is net/rds/Kbuild.

KVER ?= $(shell uname -r)
KDIR ?= /lib/modules/$(KVER)/build
kdir := $(abspath $(KDIR))
release := $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' \
	$(kdir)/include/generated/utsrelease.h 2>/dev/null)
BUILD ?= build/$(release)
build := $(abspath $(BUILD))

# Options of Kconfig to turn on, without their prefix: FAULT_INJECTION KUNIT_TEST
OPTIONS ?=
options := $(OPTIONS:%=CONFIG_RDS_RDMA_%)
cppflags := -I$(CURDIR)/include $(options:%=-D%=1)

# A source tree has the socket layer's header. A headers package has not.
ifeq ($(wildcard $(kdir)/net/rds/rds.h $(kdir)/source/net/rds/rds.h),)
types := $(build)/include/rds/btf_types.h
cppflags += -I$(build)/include -DRDS_TYPES_FROM_BTF
endif

PREFIX ?= /usr/local
DEPMOD ?= /sbin/depmod
# Uninstalling needs no headers.
target := $(or $(release),$(KVER))
installed_module := $(DESTDIR)/lib/modules/$(target)/updates/rds_rdma.ko
installed_bench := $(DESTDIR)$(PREFIX)/bin/rds-bench
installed_manual := $(DESTDIR)$(PREFIX)/share/man/man1/rds-bench.1

PYTHON := cd scripts && /usr/bin/python3 -B
LAB := $(PYTHON) -m lab

LAB_TARGETS := demo check test test-all test-builds foreign-faults bench bench-wide cost soak fuzz \
	shell lint

.PHONY: module check-kdir rds-bench install install-module install-bench uninstall deb clean
.PHONY: $(LAB_TARGETS)

module: $(types) | check-kdir
	@mkdir -p $(build)/tests
	@find $(build) -xtype l -delete
	@cp -Rsf $(CURDIR)/net/rds/. $(build)/
	@cp -Rsf $(CURDIR)/tests/kunit/. $(build)/tests/
	$(MAKE) -C $(kdir) M=$(build) CONFIG_RDS_RDMA=m $(options:%=%=y) \
		$(types:%=rds-core=%) KCPPFLAGS='$(cppflags)' modules
	@echo "Built $(BUILD)/rds_rdma.ko"

check-kdir:
	@test -n "$(release)" || { echo "$(KDIR) is no prepared kernel tree:" \
		"install linux-headers-$(KVER), or name one with KVER= or KDIR=" >&2; exit 1; }

ifdef types
# Made each time, and replaced only if it differs: a package upgrade can keep the release.
.PHONY: always
$(types): always | check-kdir
	@mkdir -p $(@D)
	scripts/core-types $(kdir) >$@.new
	@cmp -s $@.new $@ || cp $@.new $@
endif

rds-bench:
	$(MAKE) -C tools O=$(CURDIR)/build/tools

# Builds both before it installs either.
install: module rds-bench
	$(MAKE) install-module install-bench

install-module: module
	install -D -m 644 $(build)/rds_rdma.ko $(installed_module)
	$(CROSS_COMPILE)strip --strip-debug $(installed_module)
	$(DEPMOD) -b $(DESTDIR)/ $(target)

install-bench: rds-bench
	install -D build/tools/rds-bench $(installed_bench)
	install -D -m 644 tools/rds-bench.1 $(installed_manual)

uninstall:
	rm -f $(installed_module) $(installed_bench) $(installed_manual)
	$(DEPMOD) -b $(DESTDIR)/ $(target)

deb:
	@$(PYTHON) -c 'import lab.system; lab.system.install(["libc6-dev", "dpkg-dev"])'
	+packaging/build-deb

clean:
	rm -rf build

# The lab runs make for other kernels, to which this make's variables mean nothing.
$(LAB_TARGETS):
	@unset MAKEFLAGS MAKELEVEL; set -f; $(LAB) $@ $(ARGS)
