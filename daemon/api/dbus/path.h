/* Object paths: MANAGER_PATH/TYPE/ID, where a VF's id is DEVICE_VF. */
#ifndef DAEMON_API_DBUS_PATH_H
#define DAEMON_API_DBUS_PATH_H

#include "daemon/core/core.h"
#include "proto/record.h"

enum bus_node_kind {
	/* On the way from the root to the manager. */
	BUS_NODE_ANCESTOR,
	BUS_NODE_MANAGER,
	/* Holds the objects of one type. */
	BUS_NODE_FOLDER,
	BUS_NODE_OBJECT,
};

struct bus_node {
	enum bus_node_kind kind;
	enum schema_object_type type;
	uint32_t id;
	/* For a VF, whose id is unique only within its device. */
	uint32_t device_index;
};

struct bus_path {
	char text[128];
};

/* Each result lasts as long as the path. */
const char *bus_folder_path(enum schema_object_type type, struct bus_path *path);
const char *bus_node_path(const struct bus_node *node, struct bus_path *path);
const char *bus_object_path(enum schema_object_type type, const struct field *object,
			    struct bus_path *path);

/* -ENOENT if nothing could ever be at that path. */
int bus_node_parse(const char *text, struct bus_node *ret_node);
/* An object with its details, as far as the user may see them. -ENOENT if there is none. */
int bus_node_describe(struct core *core, const struct bus_node *node, uint32_t uid,
		      struct record *record);

#endif
