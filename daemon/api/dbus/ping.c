#include "daemon/api/dbus/ping.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "daemon/api/dbus/peer.h"

struct bus_ping {
	struct bus_peer *peer;
	void (*answered)(void *state);
	void *state;
	sd_bus_slot *slot;
	struct event *retry;
};

static const struct timeval retry_delay = { .tv_sec = 1 };

int bus_draw_secret(uint64_t max, uint64_t *ret_secret)
{
	uint64_t bits;

	if (getrandom(&bits, sizeof(bits), GRND_NONBLOCK) < 0)
		return -errno;
	*ret_secret = 1 + bits % max;
	return 0;
}

static int on_reply(sd_bus_message *reply, void *state, sd_bus_error *unused)
{
	const char *sender = sd_bus_message_get_sender(reply);
	struct bus_ping *ping = state;

	(void)unused;
	ping->slot = sd_bus_slot_unref(ping->slot);
	/* The caller's own error will do, for it has read this far. The bus's says nothing. */
	if (sender && strcmp(sender, ping->peer->name) == 0)
		ping->answered(ping->state);
	else
		evtimer_add(ping->retry, &retry_delay);
	return 1;
}

static void send_ping(struct bus_ping *ping)
{
	sd_bus *connection = ping->peer->bus->connection;
	sd_bus_message *message = NULL;
	uint64_t serial = 0;
	/* The next serial could be guessed, and so answered unread. */
	int result = bus_draw_secret(INT32_MAX, &serial);

	if (result >= 0)
		result = sd_bus_message_new_method_call(connection, &message, ping->peer->name, "/",
							BUS_PEER, "Ping");
	if (result >= 0)
		result = sd_bus_message_seal(message, serial, UINT64_MAX);
	if (result >= 0)
		result = sd_bus_call_async(connection, &ping->slot, message, on_reply, ping,
					   UINT64_MAX);
	if (result < 0)
		evtimer_add(ping->retry, &retry_delay);
	sd_bus_message_unref(message);
}

static void on_retry(evutil_socket_t fd, short what, void *state)
{
	struct bus_ping *ping = state;

	(void)fd;
	(void)what;
	send_ping(ping);
	bus_wake(ping->peer->bus);
}

int bus_ping_create(struct bus_peer *peer, void (*answered)(void *state), void *state,
		    struct bus_ping **ret_ping)
{
	struct bus_ping *ping = malloc(sizeof(*ping));

	if (!ping)
		return -ENOMEM;
	*ping = (struct bus_ping){ .peer = peer, .answered = answered, .state = state };
	ping->retry = evtimer_new(peer->bus->daemon->loop, on_retry, ping);
	if (!ping->retry) {
		free(ping);
		return -ENOMEM;
	}
	send_ping(ping);
	*ret_ping = ping;
	return 0;
}

void bus_ping_destroy(struct bus_ping *ping)
{
	if (!ping)
		return;
	sd_bus_slot_unref(ping->slot);
	event_free(ping->retry);
	free(ping);
}
