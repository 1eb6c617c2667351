/* SPDX-License-Identifier: GPL-2.0 */
/* The reasons for which a connection, or an attempt at one, can end. */
#ifndef _RDS_IB_REASON_H
#define _RDS_IB_REASON_H

/* R(NAME, name in traces and debugfs, what to tell an administrator or NULL) */
#define RDS_IB_REASONS(R)								\
	R(OK, "none", NULL)								\
	/* Consequences, which give way to a cause that is learnt later */		\
	R(FLUSHED, "flushed", NULL)							\
	R(DISCONNECTED, "disconnected", NULL)						\
	/* Local */									\
	R(SHUTDOWN, "shutdown", NULL)							\
	R(RESET, "reset", NULL)								\
	R(DEVICE_REMOVED, "device_removed", NULL)					\
	R(ADDRESS_MOVED, "address_moved", NULL)						\
	R(NO_RESOURCES, "no_resources", "out of memory or device resources")		\
	R(POST_FAILED, "post_failed", "the device refused a work request")		\
	R(DEVICE_ERROR, "device_error", "the device reported an error")			\
	/* Connecting */								\
	R(UNREACHABLE, "unreachable", NULL)						\
	R(TIMED_OUT, "timed_out", NULL)							\
	R(REJECTED, "rejected", NULL)							\
	R(RACED, "raced", NULL)								\
	R(STALE, "stale", NULL)								\
	R(TOO_MANY, "too_many", "net.rds.ib.max_connections is reached")		\
	/* Traffic */									\
	R(PEER_SILENT, "peer_silent", "the peer does not answer")			\
	R(KEY_REFUSED, "key_refused",							\
	  "the peer refused an RDMA operation: dead key or bytes out of bounds")	\
	R(KEY_MISUSED, "key_misused", "the peer used a dead key or bytes out of bounds") \
	/* The peer broke the protocol */						\
	R(BAD_PRIVATE_DATA, "bad_private_data", "malformed private data")		\
	R(BAD_VERSION, "bad_version", "unsupported protocol version")			\
	R(BAD_ADDRESS, "bad_address", "the private data names other addresses")		\
	R(SHORT_FRAME, "short_frame", "a frame is too short")				\
	R(LONG_FRAME, "long_frame", "a frame is too long")				\
	R(BAD_CHECKSUM, "bad_checksum", "a header has a bad checksum")			\
	R(BAD_LENGTH, "bad_length", "a message has an impossible length")		\
	R(BAD_FRAGMENT, "bad_fragment", "a fragment does not match its message")	\
	R(BAD_GREETING, "bad_greeting", "the greeting is missing or repeated")		\
	R(BAD_CREDIT, "bad_credit", "the peer broke the rules of flow control")		\
	R(BAD_ACK, "bad_ack", "an ack or a verdict answers nothing that was sent")		\
	R(BAD_OPCODE, "bad_opcode", "a frame is not a plain SEND")

#define RDS_IB_REASON_VALUE(id, name, advice)	RDS_IB_##id,

enum rds_ib_reason {
	RDS_IB_REASONS(RDS_IB_REASON_VALUE)
};

#define RDS_IB_LAST_CONSEQUENCE		RDS_IB_DISCONNECTED
#define RDS_IB_FIRST_VIOLATION		RDS_IB_BAD_PRIVATE_DATA

#endif
