/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_UTIL_H
#define TOOLS_UTIL_H

#include <stddef.h>
#include <stdio.h>
#include <stdnoreturn.h>

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))

#define EXIT_USAGE	2
#define FAIL_TEXT_MAX	256

#define fail(...)	fail_with(1, __VA_ARGS__)
#define fail_usage(...)	fail_with(EXIT_USAGE, __VA_ARGS__)

__attribute__((format(printf, 2, 3)))
noreturn void fail_with(int status, const char *format, ...);
/* Has @hook called, once, with the text of a failure before the exit. */
void on_failure(void (*hook)(const char *text));

/* Both return zeroed memory that lasts as long as the process, or exit. */
void *alloc_array(size_t count, size_t size);
void *alloc_pages(size_t bytes);

#endif
