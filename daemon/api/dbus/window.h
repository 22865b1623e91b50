/* The bytes of replies that each caller may not have read yet, and the limits on them. */
#ifndef DAEMON_API_DBUS_WINDOW_H
#define DAEMON_API_DBUS_WINDOW_H

#include "daemon/api/dbus/bus.h"

struct bus_window {
	/* Totals since the first call: sent, known to be read, and sent before the Ping. */
	uint64_t sent;
	uint64_t read;
	uint64_t pinged;
	struct bus_ping *ping;
	/* Calls in a row that came while the window was full. */
	unsigned int calls_while_full;
};

/* About what a sealed message's arguments take in the bus; it stops counting once over max. */
size_t bus_arguments_size(sd_bus_message *message, size_t max);

/* Counts bytes that have been sent. */
void bus_window_charge(struct bus_peer *peer, size_t size);
/* The caller has shown that it has read what was sent when window.sent was `mark`. */
void bus_window_confirm(struct bus_peer *peer, uint64_t mark);
/* -ENOBUFS if the caller, or its user, has too much unread. */
int bus_window_check(struct bus_peer *peer, struct refusal *refusal);
/* Counts a call that has just come. False if there is no room even to refuse it. */
bool bus_window_note_call(struct bus_peer *peer);

#endif
