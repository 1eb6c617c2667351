// SPDX-License-Identifier: GPL-2.0
/* Fatal errors and allocation. */
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "util.h"

static void (*failure_hook)(const char *text);

void on_failure(void (*hook)(const char *text))
{
	failure_hook = hook;
}

[[noreturn]] void fail_with(int status, const char *format, ...)
{
	void (*hook)(const char *text) = failure_hook;
	char text[FAIL_TEXT_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "rds-bench: %s\n", text);
	if (status == EXIT_USAGE)
		fputs("Try 'rds-bench --help'.\n", stderr);

	failure_hook = nullptr;
	if (hook)
		hook(text);
	exit(status);
}

void *alloc_pages(size_t bytes)
{
	void *pages = mmap(nullptr, bytes ? bytes : 1, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		fail("cannot allocate %zu bytes: %m", bytes);
	return pages;
}

void *alloc_array(size_t count, size_t size)
{
	void *array = calloc(count, size);

	if (!array)
		fail("out of memory");
	return array;
}
