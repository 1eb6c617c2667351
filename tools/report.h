/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_REPORT_H
#define TOOLS_REPORT_H

#include "trial.h"

/* Qualify's output, which is printed as the checks end. It starts zeroed. */
struct report {
	bool json;
	unsigned int checks;
	unsigned int verdicts[VERDICTS];
};

void report_begin(const struct report *report, const struct hosts *hosts);
void report_check(struct report *report, const char *name, const struct result *result);
void report_end(const struct report *report);

#endif
