// SPDX-License-Identifier: GPL-2.0
/*
 * The server: a parent that listens for hellos, and a child for each session.
 * A child reports its failures to its client.
 */
#include <endian.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "commands.h"
#include "session.h"
#include "socket.h"
#include "util.h"
#include "watchdog.h"

/* Long enough for a connection that the failure has reset to come back. */
constexpr __u64 FAREWELL_MS = 5000;
constexpr size_t REMEMBERED_HELLOS = 256;

static struct session session = { .is_server = true };

/* The listening socket, aimed at the sender of the last hello. */
static struct channel listener = { .session = &session };

static struct note error_note(const char *text)
{
	return (struct note) {
		.type = NOTE_ERROR,
		.body = text,
		.body_len = strlen(text),
	};
}

/* The parent keeps this socket open, so the note outlives the child. */
static void refuse_session(const char *text)
{
	const struct note note = error_note(text);

	channel_try_send(&listener, &note, MSG_DONTWAIT);
}

static void abort_session(const char *text)
{
	const struct note note = error_note(text);

	session_farewell(&session, &note, FAREWELL_MS);
}

static bool control(struct channel *ch, const struct note *note)
{
	switch (note->type) {
	case NOTE_JOIN:
		channel_tell(ch, NOTE_JOIN, 0);
		return true;
	case NOTE_FINISH:
		channel_expect(ch, note->value);
		ch->finishing = true;
		channel_confirm(ch);
		return true;
	case NOTE_BYE:
		exit(EXIT_SUCCESS);
	default:
		return false;
	}
}

static void send_ports(struct session *s, __u64 capacity)
{
	__be16 ports[MAX_SOCKETS];
	const struct note note = {
		.type = NOTE_PORTS,
		.value = capacity,
		.body = ports,
		.body_len = s->opened * sizeof(*ports),
	};

	for (unsigned int i = 0; i < s->opened; i++) {
		int port = rdsock_local_port(s->channels[i].fd);

		if (port < 0)
			fail("getsockname: %m");
		ports[i] = htobe16(port);
	}
	channel_send(s->channels, &note);
}

static void accept_params(struct params *p, const struct hello *hello)
{
	params_decode(p, hello->params);
	params_complete(p);
	if (!workload_is_served(p))
		fail("the workload %s has no server", workload_name(p));
}

[[noreturn]] static void serve(const union rdsock_addr *local, const struct hello *hello)
{
	struct session *s = &session;
	__u64 capacity;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	on_failure(refuse_session);
	accept_params(&s->params, hello);
	watchdog_stage("serving");
	watchdog_start(s->params.timeout_ms);

	s->control = control;
	capacity = session_open(s, local, 1);
	if (capacity > be64toh(hello->capacity))
		capacity = be64toh(hello->capacity);
	s->channels[0].peer = listener.peer;
	on_failure(abort_session);
	close(listener.fd);

	session_prepare(s, capacity);
	send_ports(s, capacity);
	for (;;)
		session_step(s);
}

/* Clients repeat their hello until it is answered. */
static bool is_repeat(__u64 id)
{
	static __u64 recent[REMEMBERED_HELLOS];
	static unsigned int next;

	for (size_t i = 0; i < ARRAY_SIZE(recent); i++)
		if (recent[i] == id)
			return true;
	recent[next++ % ARRAY_SIZE(recent)] = id;
	return false;
}

/*
 * Returns false if the next message is not a new, well-formed hello. The buffer
 * has no room for a byte of padding, so the kernel cuts that off.
 */
static bool receive_hello(struct hello *hello)
{
	struct {
		struct note_header header;
		struct hello hello;
	} message;
	socklen_t from_len = sizeof(listener.peer);
	struct note note;
	ssize_t len;

	while ((len = recvfrom(listener.fd, &message, sizeof(message), 0,
			       &listener.peer.any, &from_len)) < 0)
		retry_or_fail("receive");
	if (!note_decode(&note, &message, len) || note.type != NOTE_HELLO ||
	    note.body_len != sizeof(*hello)) {
		fputs("rds-bench: ignoring a message that is not a hello\n", stderr);
		return false;
	}
	*hello = message.hello;
	return !is_repeat(note.value);
}

[[noreturn]] void run_server(const struct command *cmd)
{
	const union rdsock_addr local = rdsock_at_port(cmd->locals, cmd->params.port);
	struct hello hello;
	pid_t child;

	if (signal(SIGCHLD, SIG_IGN) == SIG_ERR)
		fail("signal: %m");
	listener.fd = open_socket(&cmd->params, &local, 0);
	for (;;) {
		if (!receive_hello(&hello))
			continue;
		child = fork();
		if (!child)
			serve(cmd->locals, &hello);
		if (child < 0) {
			perror("rds-bench: fork");
			refuse_session("cannot start a process for the session");
		}
	}
}
