/* The schema's fields as D-Bus properties: their names, their types and their values. */
#ifndef DAEMON_API_DBUS_VALUE_H
#define DAEMON_API_DBUS_VALUE_H

#include <systemd/sd-bus.h>

#include "common/refusal.h"
#include "common/text.h"
#include "proto/record.h"
#include "proto/schema.h"

struct bus_name {
	char text[128];
};

/* "rq-psn" and "rq_psn" are both RqPsn. Each result lasts as long as the name. */
const char *bus_property_name(enum usnic_attribute attribute, struct bus_name *name);
const char *bus_interface_name(enum schema_object_type type, struct bus_name *name);

/* The attribute in a list that has this property name, or USNIC_ATTR_UNSPEC. */
enum usnic_attribute bus_property_find(const uint16_t *list, const char *name);
const char *bus_property_type(enum usnic_attribute attribute);

/* Appends a variant. The nest must have the attribute. */
int bus_append_property(sd_bus_message *message, const struct field *nest,
			enum usnic_attribute attribute);
/* Appends an a{sv} of the fields that an object has. */
int bus_append_properties(sd_bus_message *message, enum schema_object_type type,
			  const struct field *object);
/* Appends an a{sa{sv}} with the object's one interface. */
int bus_append_interfaces(sd_bus_message *message, enum schema_object_type type,
			  const struct field *object);

/* Reads an a{sv} of properties, which must be among the allowed, into a request. */
int bus_read_properties(sd_bus_message *message, const uint16_t *allowed, struct record *request,
			struct refusal *refusal);

#endif
