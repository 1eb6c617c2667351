# SPDX-License-Identifier: GPL-2.0
# make -C tests/fuzz O=<dir> builds <dir>/wire-fuzz; run it with, say, -seed=1 -max_total_time=10.
# libFuzzer needs clang and its sanitizer runtimes (Debian: clang-22, libclang-rt-22-dev).

O ?= ../../build/fuzz
SRC ?= ../../net/rds/proto
CLANG ?= clang-22

FUZZ_FLAGS := -std=gnu23 -O1 -g -Wall -Wextra -Werror -Ishim -I$(SRC) \
	      -Dfuzz_one_input=LLVMFuzzerTestOneInput \
	      -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
HEADERS := $(wildcard $(SRC)/*.h shim/*.h shim/*/*.h)

$(O)/wire-fuzz: wire_fuzz.c $(wildcard $(SRC)/*.c) $(HEADERS) Makefile
	mkdir -p $(@D)
	$(CLANG) $(FUZZ_FLAGS) $(EXTRA_CFLAGS) -o $@ $(filter %.c,$^)
