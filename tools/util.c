// SPDX-License-Identifier: GPL-2.0
/* Fatal errors, allocation and untrusted text. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util.h"

static void (*failure_hook)(const char *text);
static char *failure_record;

void record_failure(char record[FAIL_TEXT_MAX])
{
	failure_record = record;
}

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
	make_printable(text, sizeof(text));
	if (failure_record && !*failure_record)
		memcpy(failure_record, text, strlen(text) + 1);
	fprintf(stderr, "rds-bench: %s\n", text);
	if (status == EXIT_USAGE)
		fputs("Try 'rds-bench --help'.\n", stderr);

	failure_hook = nullptr;
	if (hook)
		hook(text);
	exit(status);
}

static void *map_pages(size_t bytes, int sharing)
{
	void *pages = mmap(nullptr, bytes ? bytes : 1, PROT_READ | PROT_WRITE,
			   sharing | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		fail("cannot allocate %zu bytes: %m", bytes);
	return pages;
}

void *alloc_pages(size_t bytes)
{
	return map_pages(bytes, MAP_PRIVATE);
}

void *alloc_shared(size_t bytes)
{
	return map_pages(bytes, MAP_SHARED);
}

void *alloc_array(size_t count, size_t size)
{
	void *array = calloc(count, size);

	if (!array)
		fail("out of memory");
	return array;
}

void make_printable(char *text, size_t size)
{
	text[size - 1] = 0;
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}
