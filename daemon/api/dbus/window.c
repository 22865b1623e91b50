/*
 * A bus charges unread replies to their sender, and the system bus stops reading from a sender at
 * 127 MiB. So a reply counts against its caller until that answers a later Ping, returns a later
 * cursor, or leaves. A client that only makes blocking calls answers no Ping, which is why the
 * windows are wide, and why a full one brings a refusal and not a wait.
 */
#include "daemon/api/dbus/window.h"

#include <errno.h>
#include <string.h>

#include "common/util.h"
#include "daemon/api/dbus/peer.h"
#include "daemon/api/dbus/ping.h"
#include "daemon/core/policy.h"

enum {
	MIB = 1024 * 1024,
	PING_AFTER = 2 * MIB,
	UNREAD_MAX = 16 * MIB,
	USER_UNREAD_MAX = 32 * MIB,
	/* With this much unread in all, each user has only the smaller share. */
	CROWDED = 64 * MIB,
	CROWDED_USER_UNREAD_MAX = PING_AFTER + MIB,
	USER_PINGS_MAX = 4,
	HEADER_SIZE = 128,
	/* A number, or the length and padding of a string or a container. */
	ITEM_SIZE = 8,
};

struct usage {
	uint64_t own_unread;
	uint64_t all_unread;
	unsigned int own_pings;
	unsigned int all_pings;
};

size_t bus_arguments_size(sd_bus_message *message, size_t max)
{
	int result = sd_bus_message_rewind(message, true);
	unsigned int depth = 0;
	size_t size = 0;

	while (result >= 0 && size <= max) {
		const char *contents = NULL;
		const char *text = "";
		char type = 0;

		result = sd_bus_message_peek_type(message, &type, &contents);
		if (result < 0)
			break;
		if (result == 0 && depth == 0)
			return size;
		if (result == 0) {
			result = sd_bus_message_exit_container(message);
			depth--;
			continue;
		}
		if (contents) {
			size += type == 'v' ? strlen(contents) : 0;
			result = sd_bus_message_enter_container(message, type, contents);
			depth++;
		} else {
			result = sd_bus_message_read_basic(message, type,
							   strchr("sog", type) ? &text : NULL);
		}
		size += ITEM_SIZE + strlen(text);
	}
	return MAX(size, max + 1);
}

static uint64_t unread_by(const struct bus_peer *peer)
{
	return peer->window.sent - peer->window.read;
}

static struct usage usage_around(const struct bus_peer *peer)
{
	struct usage usage = { 0 };
	const struct bus_peer *other;

	LIST_FOREACH(other, &peer->bus->peers, entry) {
		usage.all_unread += unread_by(other);
		usage.all_pings += other->window.ping != NULL;
		if (bus_peers_share_user(peer, other)) {
			usage.own_unread += unread_by(other);
			usage.own_pings += other->window.ping != NULL;
		}
	}
	return usage;
}

void bus_window_confirm(struct bus_peer *peer, uint64_t mark)
{
	peer->window.read = MAX(peer->window.read, mark);
}

static void on_answered(void *state)
{
	struct bus_peer *peer = state;

	bus_ping_destroy(peer->window.ping);
	peer->window.ping = NULL;
	bus_window_confirm(peer, peer->window.pinged);
	/* What was sent meanwhile may be worth another. */
	bus_window_charge(peer, 0);
}

/* If there is no Ping to be had now, the next call tries again. */
static void ask_how_far(struct bus_peer *peer)
{
	struct usage usage;

	if (peer->window.ping || peer->lookup || !unread_by(peer))
		return;
	usage = usage_around(peer);
	if (usage.own_pings >= USER_PINGS_MAX || usage.all_pings >= BUS_REPLY_PINGS_MAX)
		return;
	peer->window.pinged = peer->window.sent;
	(void)bus_ping_create(peer, on_answered, peer, &peer->window.ping);
}

void bus_window_charge(struct bus_peer *peer, size_t size)
{
	peer->window.sent += size;
	if (unread_by(peer) >= PING_AFTER)
		ask_how_far(peer);
}

int bus_window_check(struct bus_peer *peer, struct refusal *refusal)
{
	const struct usage usage = usage_around(peer);
	const int share = usage.all_unread < CROWDED ? USER_UNREAD_MAX : CROWDED_USER_UNREAD_MAX;

	if (unread_by(peer) < UNREAD_MAX && usage.own_unread < (uint64_t)share)
		return 0;
	ask_how_far(peer);
	if (unread_by(peer) >= UNREAD_MAX)
		return refuse(refusal, -ENOBUFS,
			      "this connection may have %d MiB of replies unread: "
			      "answer the daemon's Ping, or connect again",
			      UNREAD_MAX / MIB);
	return refuse(refusal, -ENOBUFS,
		      "user %u's connections may have %d MiB of replies unread: "
		      "answer the daemon's Pings, or close them",
		      peer->uid, share / MIB);
}

bool bus_window_note_call(struct bus_peer *peer)
{
	struct bus_window *window = &peer->window;

	/* Anybody could imitate a client that waits for each reply; administrators are believed. */
	if (!peer->lookup && !peer->call_count && policy_is_administrator(peer->uid))
		bus_window_confirm(peer, window->sent);
	if (bus_window_check(peer, NULL) == 0)
		window->calls_while_full = 0;
	else if (window->calls_while_full == BUS_AWAITED_MAX)
		return false;
	else
		window->calls_while_full++;
	window->sent += HEADER_SIZE;
	return true;
}
