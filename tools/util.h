/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_UTIL_H
#define TOOLS_UTIL_H

#include <stddef.h>
#include <stdio.h>

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))

constexpr size_t KIB = 1024;
constexpr size_t MIB = KIB * KIB;

constexpr int EXIT_USAGE = 2;
constexpr size_t FAIL_TEXT_MAX = 256;

#define fail(...)	fail_with(1, __VA_ARGS__)
#define fail_usage(...)	fail_with(EXIT_USAGE, __VA_ARGS__)

[[noreturn, gnu::format(printf, 2, 3)]]
void fail_with(int status, const char *format, ...);
/* Has @hook called, once, with the text of a failure before the exit. */
void on_failure(void (*hook)(const char *text));
/* Has the text of the first failure kept in @record, which must be empty. */
void record_failure(char record[FAIL_TEXT_MAX]);

/* These return zeroed memory that lasts as long as the process, or exit. */
[[nodiscard]] void *alloc_array(size_t count, size_t size);
[[nodiscard]] void *alloc_pages(size_t bytes);
/* This memory is shared with the children that are forked afterwards. */
[[nodiscard]] void *alloc_shared(size_t bytes);

/* Ends @text within @size bytes, and turns all but printable ASCII into '?'. */
void make_printable(char *text, size_t size);

#endif
