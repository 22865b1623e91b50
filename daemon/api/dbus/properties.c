#include "daemon/api/dbus/properties.h"

#include <errno.h>
#include <string.h>

#include "daemon/api/dbus/value.h"
#include "daemon/core/dump.h"

/* Reads an interface's name. Sets *ret_own if it is the one that has the node's properties. */
static int read_interface(struct bus_call *call, bool *ret_own)
{
	const char *own = call->node.kind == BUS_NODE_MANAGER ? MANAGER_NAME : NULL;
	struct bus_name name;
	const char *given;
	bool known;
	int result = sd_bus_message_read(call->message, "s", &given);

	if (result < 0)
		return result;
	if (call->node.kind == BUS_NODE_OBJECT)
		own = bus_interface_name(call->node.type, &name);
	if (own && (!given[0] || strcmp(given, own) == 0)) {
		*ret_own = true;
		return 0;
	}
	known = !given[0] || strcmp(given, BUS_PEER) == 0;
	for (const struct bus_interface *interface = bus_interfaces; interface->name; interface++)
		known |=
			bus_node_has(&call->node, interface) && strcmp(given, interface->name) == 0;
	if (known)
		return 0;
	call->error_name = SD_BUS_ERROR_UNKNOWN_INTERFACE;
	return refuse(&call->refusal, -EINVAL, "the object has no interface %s", given);
}

/* The manager's one property, Version, has no attribute. */
static int read_property(struct bus_call *call, enum usnic_attribute *ret_attribute)
{
	const struct schema_object *schema = &schema_objects[call->node.type];
	enum usnic_attribute attribute = USNIC_ATTR_UNSPEC;
	const char *name = NULL;
	bool own = false;
	int result = read_interface(call, &own);

	if (result >= 0)
		result = sd_bus_message_read(call->message, "s", &name);
	if (result < 0)
		return result;
	if (own && call->node.kind == BUS_NODE_MANAGER && strcmp(name, "Version") == 0)
		return 0;
	if (own && call->node.kind == BUS_NODE_OBJECT) {
		attribute = bus_property_find(schema->fields, name);
		if (!attribute)
			attribute = bus_property_find(schema->details, name);
	}
	if (!attribute) {
		call->error_name = SD_BUS_ERROR_UNKNOWN_PROPERTY;
		return refuse(&call->refusal, -EINVAL, "the interface has no property %s", name);
	}
	*ret_attribute = attribute;
	return 0;
}

static int refuse_absent(struct bus_call *call, enum usnic_attribute attribute)
{
	const struct schema_object *schema = &schema_objects[call->node.type];
	const uint32_t uid = call->peer->uid;
	bool is_private = schema_attributes[attribute].flags & SCHEMA_SECRET ||
			  schema_list_has(schema->details, attribute);
	struct bus_name name;

	bus_property_name(attribute, &name);
	if (is_private && uid != 0 &&
	    uid != field_number(record_root(&call->object), USNIC_ATTR_UID, uid))
		return refuse(&call->refusal, -EACCES, "%s is for the %s's owner and root alone",
			      name.text, schema->name);
	return refuse(&call->refusal, -ENODATA, "this %s has no %s at present", schema->name,
		      name.text);
}

int bus_get(struct bus_call *call)
{
	const struct field *object = record_root(&call->object);
	enum usnic_attribute attribute = USNIC_ATTR_UNSPEC;
	int error = read_property(call, &attribute);

	if (error)
		return error;
	if (!attribute)
		return sd_bus_message_append(call->reply, "v", "s", PACKAGE_VERSION);
	if (!field_find(object, attribute))
		return refuse_absent(call, attribute);
	return bus_append_property(call->reply, object, attribute);
}

int bus_get_all(struct bus_call *call)
{
	bool own = false;
	int error = read_interface(call, &own);

	if (error)
		return error;
	if (!own)
		return sd_bus_message_append(call->reply, "a{sv}", 0);
	if (call->node.kind == BUS_NODE_MANAGER)
		return sd_bus_message_append(call->reply, "a{sv}", 1, "Version", "s",
					     PACKAGE_VERSION);
	return bus_append_properties(call->reply, call->node.type, record_root(&call->object));
}

int bus_set(struct bus_call *call)
{
	enum usnic_attribute attribute;
	int error = read_property(call, &attribute);

	if (error)
		return error;
	call->error_name = SD_BUS_ERROR_PROPERTY_READ_ONLY;
	return refuse(&call->refusal, -EROFS, "properties are read-only; %s's methods make changes",
		      MANAGER_NAME);
}

bool bus_type_is_managed(enum schema_object_type type)
{
	return type == SCHEMA_DEV || type == SCHEMA_VF;
}

int bus_managed_walk(struct bus_call *call, enum schema_object_type type,
		     int (*visit)(enum schema_object_type type, const struct field *object,
				  void *state),
		     void *state)
{
	struct record record = { 0 };
	struct dump dump = { 0 };
	size_t count = 0;
	int result;

	/* A VF's details are a thousand slots. */
	record_put_number(&record, USNIC_ATTR_DETAILS, type != SCHEMA_VF);
	result = dump_open(&dump, call->core, type, record_root(&record), call->peer->uid,
			   &call->refusal);
	while (result >= 0 && (result = dump_next(&dump, &record)) == 0) {
		if (++count > BUS_MANAGED_MAX)
			result = refuse(&call->refusal, -ENOBUFS,
					"there are over %d %s objects; List gives them in pages",
					BUS_MANAGED_MAX, schema_objects[type].name);
		else
			result = visit(type, record_root(&record), state);
	}
	dump_close(&dump);
	record_done(&record);
	return result == -ENOENT ? 0 : result;
}

static int append_managed(enum schema_object_type type, const struct field *object, void *reply)
{
	int result = sd_bus_message_open_container(reply, 'e', "oa{sa{sv}}");
	struct bus_path path;

	if (result >= 0)
		result = sd_bus_message_append(reply, "o", bus_object_path(type, object, &path));
	if (result >= 0)
		result = bus_append_interfaces(reply, type, object);
	return result < 0 ? result : sd_bus_message_close_container(reply);
}

int bus_get_managed_objects(struct bus_call *call)
{
	int result = sd_bus_message_open_container(call->reply, 'a', "{oa{sa{sv}}}");

	for (int type = 0; type < SCHEMA_OBJECT_COUNT && result >= 0; type++)
		if (bus_type_is_managed(type))
			result = bus_managed_walk(call, type, append_managed, call->reply);
	return result < 0 ? result : sd_bus_message_close_container(call->reply);
}
