/* Introspection data, written from the table of members and from the schema. */
#ifndef DAEMON_API_DBUS_INTROSPECT_H
#define DAEMON_API_DBUS_INTROSPECT_H

#include "daemon/api/dbus/call.h"

int bus_introspect(struct bus_call *call);

#endif
