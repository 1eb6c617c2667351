// SPDX-License-Identifier: GPL-2.0
/*
 * The client's side of a session: greet the server, join each channel (which
 * also brings up its connection), run, have the server confirm, and leave.
 */
#include <endian.h>
#include <string.h>
#include <unistd.h>

#include "client.h"
#include "commands.h"
#include "meter.h"
#include "session.h"
#include "util.h"
#include "watchdog.h"

constexpr __u64 HELLO_INTERVAL_MS = 500;
constexpr __u64 FAREWELL_MS = 1000;

static struct session session;

/* The answer that the current step waits for; NOTE_ERROR if there is none. */
static enum note_type awaited_note;

static void say_bye(const char *)
{
	const struct note bye = { .type = NOTE_BYE };

	session_farewell(&session, &bye, FAREWELL_MS);
}

static void take_ports(struct session *s, const struct note *note)
{
	const union rdsock_addr server = s->channels[0].peer;
	const __be16 *ports = note->body;

	if (note->body_len < s->opened * sizeof(*ports))
		fail("protocol error: the server sent too few ports");
	for (unsigned int i = 0; i < s->opened; i++)
		s->channels[i].peer = rdsock_at_port(&server, be16toh(ports[i]));
	on_failure(say_bye);
	session_prepare(s, note->value);
}

[[noreturn]] static void take_error(const struct session *s, const struct note *note)
{
	/* This is all that a server can say about a workload that it does not know. */
	static const char unknown[] = "workload is out of range";

	if (note->body_len >= strlen(unknown) && !memcmp(note->body, unknown, strlen(unknown)))
		fail("the server's rds-bench is too old for %s: upgrade it",
		     workload_name(&s->params));
	fail("server: %.*s", (int)note->body_len, (const char *)note->body);
}

static bool control(struct channel *ch, const struct note *note)
{
	struct session *s = ch->session;

	if (note->type == NOTE_ERROR)
		take_error(s, note);
	if (note->type != awaited_note || !s->awaited)
		return false;
	if (note->type == NOTE_PORTS)
		take_ports(s, note);
	s->awaited--;
	return true;
}

/* The hello is repeated in case the server had not yet bound its port. */
static void greet(struct session *s, __u64 capacity, const struct params *p)
{
	struct hello hello = { .capacity = htobe64(capacity) };
	const struct note note = {
		.type = NOTE_HELLO,
		.value = clock_ns() ^ (__u64)getpid() << 40,
		.body = &hello,
		.body_len = sizeof(hello),
	};
	__u64 due = 0;

	params_encode(p, hello.params);
	watchdog_stage("waiting for the server");
	awaited_note = NOTE_PORTS;
	s->awaited = 1;
	while (s->awaited) {
		if (watchdog_time() >= due) {
			channel_send(s->channels, &note);
			due = watchdog_time() + HELLO_INTERVAL_MS * NS_PER_MS;
		}
		session_step(s);
	}
}

static void await_channels(struct session *s)
{
	while (s->awaited)
		session_step(s);
}

/* Sends a note on every channel, and waits for the same in return. */
static void exchange(struct session *s, enum note_type type, const char *stage)
{
	watchdog_stage(stage);
	awaited_note = type;
	s->awaited = s->opened;
	for (unsigned int i = 0; i < s->opened; i++)
		channel_tell(&s->channels[i], type, s->channels[i].sent);
	await_channels(s);
}

static void run_workload(struct session *s)
{
	awaited_note = NOTE_ERROR;
	s->awaited = s->opened;
	meter_start(&s->params, s->params.depth * s->opened == 1);
	for (unsigned int i = 0; i < s->opened; i++)
		s->role->start(&s->channels[i]);
	await_channels(s);
	meter_stop();
}

struct session *client_connect(const struct command *cmd)
{
	struct session *s = &session;
	struct params trial = cmd->params;
	__u64 capacity;

	s->params = cmd->params;
	s->control = control;
	capacity = session_open(s, cmd->locals, cmd->nr_locals);
	/* Refuse a size that is too large here before troubling the server. */
	params_fit(&trial, capacity);
	s->channels[0].peer = rdsock_at_port(&cmd->peer, s->params.port);

	greet(s, capacity, &cmd->params);
	exchange(s, NOTE_JOIN, "connecting");
	return s;
}

void client_leave(void)
{
	say_bye(nullptr);
}

void client_measure(struct session *s)
{
	run_workload(s);
	exchange(s, NOTE_FINISH, "waiting for the server's verdict");
}

void run_client(const struct command *cmd)
{
	client_measure(client_connect(cmd));
	client_leave();
}
