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

/* Abandons the checks for a caller. */
void bus_authorizations_drop(struct bus_peer *peer);

#endif
