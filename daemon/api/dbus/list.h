/* The methods that read many objects: lists, a page at a time, and the metrics. */
#ifndef DAEMON_API_DBUS_LIST_H
#define DAEMON_API_DBUS_LIST_H

#include "daemon/api/dbus/call.h"

int bus_list(struct bus_call *call);
int bus_dump(struct bus_call *call);
int bus_list_more(struct bus_call *call);
int bus_get_metrics(struct bus_call *call);

void bus_listings_drop(struct bus *bus);

#endif
