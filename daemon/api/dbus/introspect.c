#include "daemon/api/dbus/introspect.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/api/dbus/properties.h"
#include "daemon/api/dbus/value.h"

/* With the one interface that sd-bus serves by itself. */
static const char preamble[] =
	"<!DOCTYPE node PUBLIC \"-//freedesktop//DTD D-BUS Object Introspection 1.0//EN\"\n"
	" \"http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd\">\n"
	"<node>\n"
	" <interface name=\"" BUS_PEER "\">\n"
	"  <method name=\"Ping\"/>\n"
	"  <method name=\"GetMachineId\">\n"
	"   <arg type=\"s\" name=\"id\" direction=\"out\"/>\n"
	"  </method>\n"
	" </interface>\n";

static void write_arguments(FILE *xml, const struct bus_argument *argument, const char *direction)
{
	for (; argument && argument->type; argument++)
		fprintf(xml, "   <arg type=\"%s\" name=\"%s\" direction=\"%s\"/>\n", argument->type,
			argument->name, direction);
}

static void write_property(FILE *xml, const char *name, const char *type, const char *changes)
{
	fprintf(xml,
		"  <property name=\"%s\" type=\"%s\" access=\"read\">\n"
		"   <annotation name=\"org.freedesktop.DBus.Property.EmitsChangedSignal\""
		" value=\"%s\"/>\n"
		"  </property>\n",
		name, type, changes);
}

static void write_interface(FILE *xml, const struct bus_interface *interface)
{
	fprintf(xml, " <interface name=\"%s\">\n", interface->name);
	for (const struct bus_member *member = interface->members; member->name; member++) {
		const char *element = member->handler ? "method" : "signal";

		fprintf(xml, "  <%s name=\"%s\">\n", element, member->name);
		write_arguments(xml, member->in, "in");
		write_arguments(xml, member->out, "out");
		fprintf(xml, "  </%s>\n", element);
	}
	if (strcmp(interface->name, MANAGER_NAME) == 0)
		write_property(xml, "Version", "s", "const");
	fputs(" </interface>\n", xml);
}

static void write_fields(FILE *xml, const uint16_t *list)
{
	struct bus_name name;

	for (; list && *list; list++)
		write_property(xml, bus_property_name(*list, &name), bus_property_type(*list),
			       "false");
}

static void write_object_interface(FILE *xml, enum schema_object_type type)
{
	struct bus_name name;

	fprintf(xml, " <interface name=\"%s\">\n", bus_interface_name(type, &name));
	write_fields(xml, schema_objects[type].fields);
	write_fields(xml, schema_objects[type].details);
	fputs(" </interface>\n", xml);
}

/* The child's name is the first element of a relative path. */
static void write_child(FILE *xml, const char *path)
{
	fprintf(xml, " <node name=\"%.*s\"/>\n", (int)strcspn(path, "/"), path);
}

static int write_managed_child(enum schema_object_type type, const struct field *object, void *xml)
{
	struct bus_path path;

	write_child(xml, strrchr(bus_object_path(type, object, &path), '/') + 1);
	return 0;
}

static int write_node(FILE *xml, struct bus_call *call)
{
	const struct bus_node *node = &call->node;
	size_t length = strlen(sd_bus_message_get_path(call->message));
	struct bus_path path;
	int error = 0;

	fputs(preamble, xml);
	for (const struct bus_interface *interface = bus_interfaces; interface->name; interface++)
		if (bus_node_has(node, interface))
			write_interface(xml, interface);
	switch (node->kind) {
	case BUS_NODE_ANCESTOR:
		write_child(xml, &MANAGER_PATH[length == 1 ? 1 : length + 1]);
		break;
	case BUS_NODE_MANAGER:
		for (int type = 0; type < SCHEMA_OBJECT_COUNT; type++)
			write_child(xml, strrchr(bus_folder_path(type, &path), '/') + 1);
		break;
	case BUS_NODE_FOLDER:
		if (bus_type_is_managed(node->type))
			error = bus_managed_walk(call, node->type, write_managed_child, xml);
		break;
	case BUS_NODE_OBJECT:
		write_object_interface(xml, node->type);
		break;
	}
	fputs("</node>\n", xml);
	return error;
}

int bus_introspect(struct bus_call *call)
{
	char *text = NULL;
	size_t size;
	FILE *xml = open_memstream(&text, &size);
	int result;

	if (!xml)
		return -ENOMEM;
	result = write_node(xml, call);
	if (ferror(xml))
		result = -ENOMEM;
	if (fclose(xml) != 0)
		result = -ENOMEM;
	if (result >= 0)
		result = sd_bus_message_append(call->reply, "s", text);
	free(text);
	return result;
}
