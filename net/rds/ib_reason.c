// SPDX-License-Identifier: GPL-2.0
/* Naming, counting and logging the end of a connection. Context: Any. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <rdma/ib_verbs.h>

#include "ib_reason.h"
#include "ib_stats.h"

#define REASON_TEXTS(id, name, advice)	[RDS_IB_##id] = { name, advice },

static const struct {
	const char *name;
	const char *advice;
} reasons[] = { RDS_IB_REASONS(REASON_TEXTS) };

const char *rds_ib_reason_name(enum rds_ib_reason reason)
{
	return reasons[reason].name;
}

/* What a failed completion means */
enum rds_ib_reason rds_ib_reason_of(int wc_status)
{
	switch (wc_status) {
	case IB_WC_WR_FLUSH_ERR:
		return RDS_IB_FLUSHED;
	case IB_WC_RETRY_EXC_ERR:
	case IB_WC_RNR_RETRY_EXC_ERR:
		return RDS_IB_PEER_SILENT;
	case IB_WC_REM_ACCESS_ERR:
		return RDS_IB_KEY_REFUSED;
	default:
		return RDS_IB_DEVICE_ERROR;
	}
}

/* Count a drop or a refusal, and log it if an administrator can do something about it. */
void rds_ib_reason_report(enum rds_ib_reason reason, const struct in6_addr *local,
			  const struct in6_addr *peer, unsigned int tos)
{
	if (reason >= RDS_IB_FIRST_VIOLATION)
		rds_ib_count(protocol_errors);
	else if (reason == RDS_IB_KEY_REFUSED || reason == RDS_IB_KEY_MISUSED)
		rds_ib_count(key_errors);
	if (reasons[reason].advice)
		pr_warn_ratelimited("%pI6c to %pI6c tos %u: %s (%s)\n", local, peer, tos,
				    reasons[reason].advice, reasons[reason].name);
}
