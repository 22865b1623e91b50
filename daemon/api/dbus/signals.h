/* Signals, which go to each subscriber by name and at the pace at which it reads them. */
#ifndef DAEMON_API_DBUS_SIGNALS_H
#define DAEMON_API_DBUS_SIGNALS_H

#include "daemon/api/dbus/call.h"

int bus_subscribe(struct bus_call *call);
int bus_unsubscribe(struct bus_call *call);
void bus_subscriber_destroy(struct bus_subscriber *subscriber);

/* Only queues. */
void bus_signals_hear(struct core_listener *listener, const struct core_event *event);
/* False if there is none that may be sent now. */
bool bus_signals_send_one(struct bus *bus);

#endif
