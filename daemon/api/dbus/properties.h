/* The standard interfaces that read objects: Properties and ObjectManager. */
#ifndef DAEMON_API_DBUS_PROPERTIES_H
#define DAEMON_API_DBUS_PROPERTIES_H

#include "daemon/api/dbus/call.h"

enum {
	/* Keeps a reply that cannot be paged well below what a bus carries. */
	BUS_MANAGED_MAX = 16384
};

/* Whether objects of a type are under ObjectManager, and listed by Introspect. */
bool bus_type_is_managed(enum schema_object_type type);

/* Calls visit for each object of a managed type, until it fails. */
int bus_managed_walk(struct bus_call *call, enum schema_object_type type,
		     int (*visit)(enum schema_object_type type, const struct field *object,
				  void *state),
		     void *state);

int bus_get(struct bus_call *call);
int bus_get_all(struct bus_call *call);
int bus_set(struct bus_call *call);
int bus_get_managed_objects(struct bus_call *call);

#endif
