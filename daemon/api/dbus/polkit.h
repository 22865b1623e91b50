/* Asking polkit whether a caller may make a change. */
#ifndef DAEMON_API_DBUS_POLKIT_H
#define DAEMON_API_DBUS_POLKIT_H

#include "daemon/api/dbus/call.h"

struct bus_action {
	/* As in systemd/org.usnic.manager1.policy. */
	const char *id;
	/* Completes "may not ...". */
	const char *deed;
	bool allowed_without_polkit;
};

/*
 * Has `granted` answer the call, at once or when polkit agrees, or else refuses it. Much may have
 * changed by then, so `granted` reads the message afresh.
 */
int bus_authorize(struct bus_call *call, const struct bus_action *action, bus_handler granted);

/* Cancels a caller's checks. Each counts against the user until polkit has answered it. */
void bus_authorizations_abandon(struct bus_peer *peer);
/* Forgets every check, when the connection closes. */
void bus_authorizations_drop(struct bus *bus);

#endif
