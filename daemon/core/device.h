/* A device: one port, a GID table and a pool of VFs. */
#ifndef DAEMON_CORE_DEVICE_H
#define DAEMON_CORE_DEVICE_H

#include "daemon/core/account.h"
#include "daemon/core/gids.h"
#include "daemon/core/restrack.h"
#include "daemon/core/settings.h"

enum {
	DEVICE_VFS_MAX = 65536,
	/* Of each type whose number the pools do not bound. */
	DEVICE_OBJECTS_MAX = 1 << 20,
};

struct device {
	struct tracked tracked;
	struct core *core;
	struct device_settings settings;
	/* Whether the configuration names it, so that it goes when that no longer does. */
	bool configured;
	uint64_t guid;
	/* In bytes. */
	uint32_t active_mtu;
	struct gid_table gids;
	uint32_t counts[SCHEMA_OBJECT_COUNT];
	/* The root of its accounts. */
	struct account account;
	/* By index; NULL for a VF that is not in use. */
	struct vf **vfs;
	/* Every VF below this one is in use. */
	uint32_t vf_search_start;
};

/* usnic0, as a daemon with no configuration makes it. */
extern const struct device_settings device_defaults;

/* A device has its name in lower case, and is found by it in any case. */
void device_fold_name(struct device_settings *settings);

int device_create(struct core *core, const struct device_settings *settings,
		  struct device **ret_device, struct refusal *refusal);
/* The device must have no contexts. */
void device_destroy(struct device *device);

/* -EBUSY if the settings would take away what is in use. Nothing that shows is changed. */
int device_prepare_change(struct device *device, const struct device_settings *settings,
			  struct refusal *refusal);
/* The settings must just have been prepared. */
void device_change(struct device *device, const struct device_settings *settings);

/* Adds the host's new addresses to each GID table, if they can be listed. */
void devices_learn_addresses(struct core *core);

/* NULL, with a sentence, if there is none. */
struct device *device_find(const struct core *core, const char *name, struct refusal *refusal);

/* How many objects of a type the device can hold. */
uint32_t device_limit(const struct device *device, enum schema_object_type type);

#endif
