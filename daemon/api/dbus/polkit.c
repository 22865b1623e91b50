#include "daemon/api/dbus/polkit.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "daemon/core/policy.h"
#include "daemon/log.h"

#define POLKIT_NAME "org.freedesktop.PolicyKit1"
#define POLKIT_PATH "/org/freedesktop/PolicyKit1/Authority"
#define POLKIT_INTERFACE POLKIT_NAME ".Authority"

enum {
	POLKIT_ALLOW_USER_INTERACTION = 1,
	CHECK_SECONDS = 20,
	/* Time for a person to type a password. */
	INTERACTIVE_CHECK_SECONDS = 300,
	USER_CHECKS_MAX = 8,
};

/* Lasts until polkit answers, even if nobody cares by then: so long does the bus count it. */
struct bus_authorization {
	/* NULL once the check is abandoned. */
	struct bus_peer *peer;
	uint32_t uid;
	char cancellation_id[sizeof("18446744073709551615")];
	struct event *deadline;
	sd_bus_message *message;
	const struct bus_action *action;
	bus_handler granted;
	sd_bus_slot *check;
	LIST_ENTRY(bus_authorization) entry;
};

static void destroy_authorization(struct bus_authorization *authorization)
{
	LIST_REMOVE(authorization, entry);
	if (authorization->deadline)
		event_free(authorization->deadline);
	sd_bus_slot_unref(authorization->check);
	sd_bus_message_unref(authorization->message);
	free(authorization);
}

static void abandon(struct bus_authorization *authorization)
{
	sd_bus *connection = authorization->peer->bus->connection;

	/* This asks for no reply. If it fails, polkit answers the check in its own time. */
	(void)sd_bus_call_method_async(connection, NULL, POLKIT_NAME, POLKIT_PATH, POLKIT_INTERFACE,
				       "CancelCheckAuthorization", NULL, NULL, "s",
				       authorization->cancellation_id);
	event_del(authorization->deadline);
	authorization->peer = NULL;
}

void bus_authorizations_abandon(struct bus_peer *peer)
{
	struct bus_authorization *authorization;

	LIST_FOREACH(authorization, &peer->bus->authorizations, entry)
		if (authorization->peer == peer)
			abandon(authorization);
}

void bus_authorizations_drop(struct bus *bus)
{
	for (struct bus_authorization *authorization = LIST_FIRST(&bus->authorizations), *next;
	     authorization; authorization = next) {
		next = LIST_NEXT(authorization, entry);
		destroy_authorization(authorization);
	}
}

static void on_deadline(evutil_socket_t fd, short what, void *state)
{
	struct bus_authorization *authorization = state;
	struct refusal refusal = { "" };

	(void)fd;
	(void)what;
	refusal_set(&refusal, "polkit did not check %s in time", authorization->action->id);
	bus_reply_refusal(authorization->peer, authorization->message, -EACCES, refusal.text);
	bus_wake(authorization->peer->bus);
	abandon(authorization);
}

static int decide_without_polkit(const struct bus_action *action, struct refusal *refusal)
{
	if (action->allowed_without_polkit)
		return 0;
	return refuse(refusal, -EACCES, "without polkit, only root and the daemon's user may %s",
		      action->deed);
}

static int read_verdict(const struct bus_authorization *authorization, sd_bus_message *reply,
			struct refusal *refusal)
{
	const sd_bus_error *error = sd_bus_message_get_error(reply);
	const struct bus_action *action = authorization->action;
	int authorized = false;
	int challenge = false;

	if (sd_bus_error_has_name(error, SD_BUS_ERROR_SERVICE_UNKNOWN) ||
	    sd_bus_error_has_name(error, SD_BUS_ERROR_NAME_HAS_NO_OWNER))
		return decide_without_polkit(action, refusal);
	if (error)
		return refuse(refusal, -EACCES, "polkit could not check %s: %s", action->id,
			      error->message ? error->message : error->name);
	if (sd_bus_message_enter_container(reply, 'r', "bba{ss}") <= 0 ||
	    sd_bus_message_read(reply, "bb", &authorized, &challenge) <= 0)
		return refuse(refusal, -EACCES, "polkit's answer on %s is malformed", action->id);
	if (authorized)
		return 0;
	if (challenge)
		return refuse(refusal, -ENOKEY,
			      "user %u must authenticate to %s (polkit action %s)",
			      authorization->peer->uid, action->deed, action->id);
	return refuse(refusal, -EACCES, "user %u may not %s (polkit action %s)",
		      authorization->peer->uid, action->deed, action->id);
}

static void answer_call(const struct bus_authorization *authorization, sd_bus_message *reply)
{
	struct refusal refusal = { "" };
	int error = read_verdict(authorization, reply, &refusal);

	if (error) {
		bus_reply_refusal(authorization->peer, authorization->message, error, refusal.text);
	} else {
		log_message(LOG_INFO, "user %u is authorised to %s", authorization->peer->uid,
			    authorization->action->deed);
		bus_call_run(authorization->peer, authorization->message, authorization->granted);
	}
}

static int on_verdict(sd_bus_message *reply, void *state, sd_bus_error *unused)
{
	struct bus_authorization *authorization = state;

	(void)unused;
	if (authorization->peer)
		answer_call(authorization, reply);
	destroy_authorization(authorization);
	return 1;
}

static int ask(struct bus_authorization *authorization)
{
	bool interactive =
		sd_bus_message_get_allow_interactive_authorization(authorization->message) > 0;
	const struct timeval patience = { interactive ? INTERACTIVE_CHECK_SECONDS : CHECK_SECONDS,
					  0 };
	sd_bus *connection = authorization->peer->bus->connection;
	sd_bus_message *question = NULL;
	int result = sd_bus_message_new_method_call(connection, &question, POLKIT_NAME, POLKIT_PATH,
						    POLKIT_INTERFACE, "CheckAuthorization");

	if (result >= 0)
		result = sd_bus_message_append(question, "(sa{sv})sa{ss}us", "system-bus-name", 1,
					       "name", "s", authorization->peer->name,
					       authorization->action->id, 0,
					       interactive ? POLKIT_ALLOW_USER_INTERACTION : 0,
					       authorization->cancellation_id);
	if (result >= 0 && evtimer_add(authorization->deadline, &patience) < 0)
		result = -ENOMEM;
	if (result >= 0)
		result = sd_bus_call_async(connection, &authorization->check, question, on_verdict,
					   authorization, UINT64_MAX);
	sd_bus_message_unref(question);
	return MIN(result, 0);
}

static int start_check(struct bus_call *call, const struct bus_action *action, bus_handler granted)
{
	struct bus_authorization *authorization;
	struct bus_peer *peer = call->peer;
	size_t own = 0;
	size_t all = 0;
	int error;

	LIST_FOREACH(authorization, &peer->bus->authorizations, entry) {
		all++;
		own += authorization->uid == peer->uid;
	}
	if (own >= USER_CHECKS_MAX || all >= BUS_CHECKS_MAX)
		return refuse(&call->refusal, -ENOBUFS,
			      "%zu changes are already waiting for polkit, %zu of them yours", all,
			      own);
	authorization = malloc(sizeof(*authorization));
	if (!authorization)
		return -ENOMEM;
	*authorization = (struct bus_authorization){ .peer = peer,
						     .uid = peer->uid,
						     .message = sd_bus_message_ref(call->message),
						     .action = action,
						     .granted = granted };
	LIST_INSERT_HEAD(&peer->bus->authorizations, authorization, entry);
	(void)snprintf(authorization->cancellation_id, sizeof(authorization->cancellation_id),
		       "%" PRIu64, ++peer->bus->last_id);
	authorization->deadline = evtimer_new(peer->bus->daemon->loop, on_deadline, authorization);
	error = authorization->deadline ? ask(authorization) : -ENOMEM;
	if (error)
		destroy_authorization(authorization);
	call->deferred = !error;
	return error;
}

int bus_authorize(struct bus_call *call, const struct bus_action *action, bus_handler granted)
{
	int result = 0;

	if (!policy_is_administrator(call->peer->uid)) {
		/* On a session bus, anybody could take polkit's name. */
		if (call->peer->bus->daemon->options.bus == OPTIONS_BUS_SYSTEM)
			return start_check(call, action, granted);
		result = decide_without_polkit(action, &call->refusal);
	}
	if (result >= 0)
		result = sd_bus_message_rewind(call->message, true);
	return result < 0 ? result : granted(call);
}
