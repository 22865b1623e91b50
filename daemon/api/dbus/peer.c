#include "daemon/api/dbus/peer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/api/dbus/call.h"
#include "daemon/api/dbus/ping.h"
#include "daemon/api/dbus/polkit.h"
#include "daemon/api/dbus/signals.h"
#include "daemon/core/policy.h"

enum {
	USER_WAITING_MAX = 512,
	/* Beyond this, a connection may have only one call waiting. */
	ALL_WAITING_MAX = 4096,
	/* The most that sd-bus says in answer to a call of BUS_PEER. */
	PEER_REPLY_SIZE = 384,
};

struct waiting_call {
	sd_bus_message *message;
	STAILQ_ENTRY(waiting_call) entry;
};

static struct bus_peer *find_peer(const struct bus *bus, const char *name)
{
	struct bus_peer *peer;

	LIST_FOREACH(peer, &bus->peers, entry)
		if (strcmp(peer->name, name) == 0)
			break;
	return peer;
}

bool bus_peers_share_user(const struct bus_peer *peer, const struct bus_peer *other)
{
	return peer == other || (!peer->lookup && peer->uid == other->uid);
}

/* -ENOBUFS unless the limits leave room for this many more of a caller's calls. */
static int check_room(const struct bus_peer *peer, unsigned int more, struct refusal *refusal)
{
	const struct bus_peer *other;
	unsigned int own = more;
	unsigned int all = more;

	LIST_FOREACH(other, &peer->bus->peers, entry) {
		all += other->call_count;
		own += bus_peers_share_user(peer, other) ? other->call_count : 0;
	}
	if (peer->call_count + more > BUS_AWAITED_MAX)
		return refuse(refusal, -ENOBUFS, "%d calls of this connection are already waiting",
			      BUS_AWAITED_MAX);
	if (own > USER_WAITING_MAX)
		return refuse(refusal, -ENOBUFS, "%d calls of user %u are already waiting",
			      USER_WAITING_MAX, peer->uid);
	if (all > ALL_WAITING_MAX && peer->call_count + more > 1)
		return refuse(refusal, -ENOBUFS, "%d calls are already waiting", ALL_WAITING_MAX);
	return 0;
}

static void set_ready(struct bus_peer *peer, bool ready)
{
	if (ready && !peer->is_ready)
		TAILQ_INSERT_TAIL(&peer->bus->ready_peers, peer, in_ready);
	if (!ready && peer->is_ready)
		TAILQ_REMOVE(&peer->bus->ready_peers, peer, in_ready);
	peer->is_ready = ready;
}

/* The oldest call, for the caller to release; or NULL. */
static sd_bus_message *take_call(struct bus_peer *peer)
{
	struct waiting_call *call = STAILQ_FIRST(&peer->calls);
	sd_bus_message *message;

	if (!call)
		return NULL;
	STAILQ_REMOVE_HEAD(&peer->calls, entry);
	peer->call_count--;
	message = call->message;
	free(call);
	return message;
}

static void destroy_peer(struct bus_peer *peer)
{
	while (peer->call_count)
		sd_bus_message_unref(take_call(peer));
	set_ready(peer, false);
	bus_authorizations_abandon(peer);
	bus_ping_destroy(peer->window.ping);
	bus_subscriber_destroy(peer->subscriber);
	sd_bus_slot_unref(peer->lookup);
	LIST_REMOVE(peer, entry);
	free(peer->groups);
	free(peer);
}

static int read_groups(struct bus_peer *peer, sd_bus_message *reply)
{
	const void *groups = NULL;
	size_t size = 0;
	int result = sd_bus_message_enter_container(reply, 'v', "au");

	if (result >= 0)
		result = sd_bus_message_read_array(reply, 'u', &groups, &size);
	if (result < 0)
		return result;
	if (size && !peer->groups) {
		peer->groups = malloc(size);
		if (!peer->groups)
			return -ENOMEM;
		memcpy(peer->groups, groups, size);
		peer->group_count = size / sizeof(*peer->groups);
	}
	return sd_bus_message_exit_container(reply);
}

static int read_credentials(struct bus_peer *peer, sd_bus_message *reply)
{
	int result = sd_bus_message_enter_container(reply, 'a', "{sv}");

	while (result >= 0 && (result = sd_bus_message_enter_container(reply, 'e', "sv")) > 0) {
		const char *key;

		result = sd_bus_message_read(reply, "s", &key);
		if (result < 0)
			break;
		if (strcmp(key, "UnixUserID") == 0)
			result = sd_bus_message_read(reply, "v", "u", &peer->uid);
		else if (strcmp(key, "UnixGroupIDs") == 0)
			result = read_groups(peer, reply);
		else
			result = sd_bus_message_skip(reply, "v");
		if (result >= 0)
			result = sd_bus_message_exit_container(reply);
	}
	return result == 0 && peer->uid == UINT32_MAX ? -ENODATA : result;
}

/* For the calls that came before it was known whose they are. */
static void refuse_excess(struct bus_peer *peer)
{
	struct refusal refusal = { "" };

	while (peer->call_count && check_room(peer, 0, &refusal)) {
		sd_bus_message *call = take_call(peer);

		bus_reply_refusal(peer, call, -ENOBUFS, refusal.text);
		sd_bus_message_unref(call);
	}
}

static int on_credentials(sd_bus_message *reply, void *state, sd_bus_error *unused)
{
	struct bus_peer *peer = state;

	(void)unused;
	peer->lookup = sd_bus_slot_unref(peer->lookup);
	if (bus_driver_sent(reply) && !sd_bus_message_get_error(reply) &&
	    read_credentials(peer, reply) == 0) {
		refuse_excess(peer);
		set_ready(peer, peer->call_count > 0);
		return 1;
	}
	for (sd_bus_message *call; (call = take_call(peer)); sd_bus_message_unref(call))
		bus_reply_refusal(peer, call, -EACCES, "the bus does not say who the caller is");
	destroy_peer(peer);
	return 1;
}

static struct bus_peer *create_peer(struct bus *bus, const char *name)
{
	size_t size = strlen(name) + 1;
	struct bus_peer *peer = calloc(1, sizeof(*peer) + size);

	if (!peer)
		return NULL;
	peer->bus = bus;
	peer->id = ++bus->last_id;
	peer->uid = UINT32_MAX;
	STAILQ_INIT(&peer->calls);
	memcpy(peer->name, name, size);
	if (sd_bus_call_method_async(bus->connection, &peer->lookup, BUS_DRIVER_NAME,
				     BUS_DRIVER_PATH, BUS_DRIVER_NAME, "GetConnectionCredentials",
				     on_credentials, peer, "s", name) < 0) {
		free(peer);
		return NULL;
	}
	LIST_INSERT_HEAD(&bus->peers, peer, entry);
	return peer;
}

static int queue_call(struct bus_peer *peer, sd_bus_message *message, struct refusal *refusal)
{
	struct waiting_call *call;
	int error = check_room(peer, 1, refusal);

	if (error)
		return error;
	call = malloc(sizeof(*call));
	if (!call)
		return refuse(refusal, -ENOMEM, "there is no memory for the call");
	call->message = sd_bus_message_ref(message);
	STAILQ_INSERT_TAIL(&peer->calls, call, entry);
	peer->call_count++;
	set_ready(peer, !peer->lookup);
	return 0;
}

/* Gives 0 for a message that is left to sd-bus. */
static int on_message(sd_bus_message *message, void *bus, sd_bus_error *unused)
{
	const char *sender = sd_bus_message_get_sender(message);
	struct refusal refusal = { "" };
	struct bus_peer *peer;
	int error;

	(void)unused;
	if (!sender || sd_bus_message_is_method_call(message, NULL, NULL) <= 0)
		return 0;
	peer = find_peer(bus, sender);
	if (!peer)
		peer = create_peer(bus, sender);
	if (!peer)
		return -ENOMEM;
	if (!bus_window_note_call(peer))
		return 1;
	if (sd_bus_message_is_method_call(message, BUS_PEER, NULL) > 0) {
		bus_window_charge(peer, PEER_REPLY_SIZE);
		return 0;
	}
	if (!bus_call_screen(peer, message))
		return 1;
	error = queue_call(peer, message, &refusal);
	if (error)
		bus_reply_refusal(peer, message, error, refusal.text);
	return 1;
}

static int on_name_gone(sd_bus_message *signal, void *bus, sd_bus_error *unused)
{
	struct bus_peer *peer = NULL;
	const char *name;

	(void)unused;
	if (bus_driver_sent(signal) && sd_bus_message_read(signal, "s", &name) > 0)
		peer = find_peer(bus, name);
	if (peer)
		destroy_peer(peer);
	return 0;
}

int bus_peers_attach(struct bus *bus)
{
	int result = sd_bus_add_match_async(bus->connection, NULL,
					    "type='signal',sender='" BUS_DRIVER_NAME "',"
					    "interface='" BUS_DRIVER_NAME "',"
					    "member='NameOwnerChanged',arg2=''",
					    on_name_gone, NULL, bus);

	/*
	 * One handler for every path, and no vtables: with those, sd-bus would answer before the
	 * caller is known, could not leave out a property, and would walk every object.
	 */
	if (result >= 0)
		result = sd_bus_add_filter(bus->connection, NULL, on_message, bus);
	return MIN(result, 0);
}

void bus_peers_drop(struct bus *bus)
{
	for (struct bus_peer *peer = LIST_FIRST(&bus->peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, entry);
		destroy_peer(peer);
	}
}

int bus_peer_admit(const struct bus_peer *peer, struct refusal *refusal)
{
	return policy_admit(&peer->bus->daemon->core.policy, peer->uid, peer->groups,
			    peer->group_count, refusal);
}

bool bus_peers_serve_one(struct bus *bus)
{
	struct bus_peer *peer = TAILQ_FIRST(&bus->ready_peers);
	sd_bus_message *message;

	if (!peer)
		return false;
	message = take_call(peer);
	set_ready(peer, false);
	set_ready(peer, peer->call_count > 0);
	bus_call_dispatch(peer, message);
	sd_bus_message_unref(message);
	return true;
}
