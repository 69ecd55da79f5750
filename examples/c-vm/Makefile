# Needs icpatch installed where pkg-config finds it: see docs/c.md.
#
#     make            vm-none, vm-hand, vm-icpatch, and on x86-64 Linux inline-site
#     make check      every build prints what expected.txt says
#     make bench      icpatch's time over the others'

OUT ?= build
CFLAGS ?= -O2
FLAGS = -std=gnu99 -Wall -Wextra -Wno-unused-parameter $(CFLAGS)

# Statically, and with unused sections dropped, so that cells bring no encoder or decoder along.
ICPATCH ?= $(shell pkg-config --cflags icpatch) -Wl,--gc-sections \
	$(patsubst -licpatch,-l:libicpatch.a,$(shell pkg-config --static --libs icpatch))

VMS = $(OUT)/vm-none $(OUT)/vm-hand $(OUT)/vm-icpatch
PROGRAMS = fields methods trees two four eight runs

all: $(VMS) $(if $(findstring Linux x86_64,$(shell uname -sm)),$(OUT)/inline-site)

$(OUT)/vm-%: vm.c $(wildcard *.h) | $(OUT)
	$(CC) $(FLAGS) -DCACHE='"cache_$*.h"' $< -o $@ $(if $(filter icpatch,$*),$(ICPATCH))

$(OUT)/inline-site: inline_site.c | $(OUT)
	$(CC) $(FLAGS) $< -o $@ $(ICPATCH)

$(OUT):
	mkdir -p $@

check: $(VMS)
	set -e; for vm in $(VMS); do \
		for program in $(PROGRAMS) changes; do echo $$program; $$vm $$program; done >$(OUT)/got.txt; \
		diff expected.txt $(OUT)/got.txt; \
	done

bench: $(VMS)
	./bench.py $(OUT) $(PROGRAMS)

.PHONY: all check bench
