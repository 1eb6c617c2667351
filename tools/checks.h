/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TOOLS_CHECKS_H
#define TOOLS_CHECKS_H

#include "trial.h"

/* Qualify's checks. rds-bench.1 says what each proves. */

/* check_data.c. The variant of check_transfers() is an enum action. */
void check_messages(struct trial *t);
void check_largest(struct trial *t);
void check_transfers(struct trial *t);
void check_refill(struct trial *t);
void check_neighbours(struct trial *t);

/* check_atomics.c. The variant says whether they are masked. */
void check_atomics(struct trial *t);

/* check_dead.c */
void check_pinned(struct trial *t);
void check_dead_invalidate(struct trial *t);
void check_dead_flush(struct trial *t);
void check_dead_close(struct trial *t);
void check_dead_exit(struct trial *t);
void check_dead_once_invalidate(struct trial *t);
void check_dead_once(struct trial *t);
void check_dead_free(struct trial *t);

/* check_reissue.c */
void check_not_reissued(struct trial *t);

/* check_alive.c */
void check_alive_resent(struct trial *t);
void check_alive_lane(struct trial *t);
void check_alive_cancel(struct trial *t);
void check_alive_silent(struct trial *t);

/* check_refusal.c */
void check_exact(struct trial *t);
void check_alive_reset(struct trial *t);
void check_bystander(struct trial *t);

/* check_rates.c. The variant is one of these. */
enum { RATE_STREAM, RATE_STREAM_LARGE, RATE_RPC, RATE_RPC_DEEP,
	RATE_WRITE, RATE_READ, RATE_WRITE_LARGE, RATE_READ_LARGE };
void check_rate(struct trial *t);

#endif
