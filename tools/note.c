// SPDX-License-Identifier: GPL-2.0
/* The wire format of the messages that steer a session. */
#include <endian.h>
#include <string.h>

#include "note.h"
#include "util.h"

static_assert(sizeof(struct hello) <= NOTE_BODY_MAX);
static_assert(FAIL_TEXT_MAX <= NOTE_BODY_MAX, "a NOTE_ERROR must hold the text of any failure");

size_t note_encode(struct note_message *message, const struct note *note,
		   ssize_t data_len)
{
	ssize_t len = sizeof(message->header) + note->body_len;

	message->header = (struct note_header) {
		.magic = htobe32(NOTE_MAGIC),
		.type = htobe16(note->type),
		.slot = htobe16(note->slot),
		.value = htobe64(note->value),
	};
	if (note->body_len)
		memcpy(message->body, note->body, note->body_len);
	if (len == data_len) {
		message->body[note->body_len] = 0;
		len++;
	}
	return len;
}

bool note_decode(struct note *note, const void *message, size_t len)
{
	const struct note_header *header = message;

	if (len < sizeof(*header) || be32toh(header->magic) != NOTE_MAGIC)
		return false;
	*note = (struct note) {
		.type = be16toh(header->type),
		.slot = be16toh(header->slot),
		.value = be64toh(header->value),
		.body = header + 1,
		.body_len = len - sizeof(*header),
	};
	return true;
}
