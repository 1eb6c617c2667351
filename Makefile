# SPDX-License-Identifier: GPL-2.0
# README.md lists the targets. The module's own kbuild file is net/rds/Kbuild.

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

LAB := cd scripts && /usr/bin/python3 -B -m lab

.PHONY: module check-kdir clean demo test bench bench-wide soak fuzz shell lint

module: $(types) | check-kdir
	@mkdir -p $(build)/tests
	@ln -sf $(CURDIR)/net/rds/* $(build)/
	@ln -sf $(CURDIR)/tests/kunit/* $(build)/tests/
	$(MAKE) -C $(kdir) M=$(build) CONFIG_RDS_RDMA=m $(options:%=%=y) \
		KCPPFLAGS='$(cppflags)' modules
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

clean:
	rm -rf build

demo test bench bench-wide soak fuzz shell lint:
	@$(LAB) $@ $(ARGS)
