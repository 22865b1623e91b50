/* The methods that change something. */
#ifndef DAEMON_API_DBUS_CHANGE_H
#define DAEMON_API_DBUS_CHANGE_H

#include "daemon/api/dbus/call.h"

int bus_add_device(struct bus_call *call);
int bus_set_device(struct bus_call *call);
int bus_delete_device(struct bus_call *call);
int bus_fail_qp(struct bus_call *call);

#endif
