#include "daemon/core/device.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/cm/cm.h"
#include "daemon/core/core.h"
#include "daemon/core/event.h"
#include "daemon/core/vf.h"

const struct device_settings device_defaults = {
	.name = "usnic0",
	.type = USNIC_DEVICE_ROCE,
	/* A locally administered OUI, so no maker's: libfabric hides devices by their vendor. */
	.vendor_id = 0x02554e,
	/*
	 * perftest uses inline data and the ibv_wr_* calls only on parts that it knows. It knows
	 * this one under any vendor id, and asks nothing of it beyond plain verbs.
	 */
	.part_id = 0xefa0,
	.vfs = 4096,
	.slots = { [USNIC_POOL_WQ] = 256,
		   [USNIC_POOL_RQ] = 256,
		   [USNIC_POOL_CQ] = 512,
		   [USNIC_POOL_INTR] = 16 },
};

/* FNV-1a. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
	do
		hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
	while (*text++);
	return hash;
}

/* A locally administered EUI-64 that stays the same from one daemon to the next. */
static uint64_t guid_for(const char *name)
{
	char host[HOST_NAME_MAX + 1] = "";
	uint64_t hash;

	(void)gethostname(host, sizeof(host) - 1);
	hash = hash_text(hash_text(UINT64_C(0xcbf29ce484222325), host), name);
	return UINT64_C(0x02) << 56 | hash >> 8;
}

static void save(struct device *device)
{
	restrack_save(&device->tracked,
		      &(struct ledger_entry){ .device = { device->settings, device->guid } });
}

static int build(struct device *device, struct refusal *refusal)
{
	int error;

	device->vfs = calloc(device->settings.vfs, sizeof(*device->vfs));
	if (!device->vfs)
		return refuse(refusal, -ENOMEM, "there is no memory for the device's VFs");
	error = gid_table_fill(&device->gids, device->guid, refusal);
	return error ? error : restrack_add(&device->tracked, refusal);
}

void device_fold_name(struct device_settings *settings)
{
	for (char *letter = settings->name; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
}

int device_create(struct core *core, const struct device_settings *settings,
		  struct device **ret_device, struct refusal *refusal)
{
	struct device *device;
	int error = device_settings_check(settings, refusal);

	if (error)
		return error;
	if (device_find(core, settings->name, NULL))
		return refuse(refusal, -EEXIST, "there already is a device %s", settings->name);
	device = malloc(sizeof(*device));
	if (!device)
		return refuse(refusal, -ENOMEM, "there is no memory for a device");
	*device = (struct device){
		.tracked = { .type = SCHEMA_DEV, .device = device },
		.core = core,
		.settings = *settings,
		.active_mtu = mtu_to_bytes(IBV_MTU_4096),
	};
	device_fold_name(&device->settings);
	device->guid = guid_for(device->settings.name);
	error = build(device, refusal);
	if (error) {
		device_destroy(device);
		return error;
	}
	save(device);
	event_created(&device->tracked);
	cm_device_added(core->cm, device);
	*ret_device = device;
	return 0;
}

void device_destroy(struct device *device)
{
	if (!device)
		return;
	cm_device_removing(device->core->cm, device);
	event_removed(&device->tracked);
	restrack_remove(&device->tracked);
	free(device->vfs);
	free(device);
}

int device_prepare_change(struct device *device, const struct device_settings *settings,
			  struct refusal *refusal)
{
	const struct device_settings *old = &device->settings;
	int error = device_settings_check(settings, refusal);
	struct vf **vfs;

	if (error)
		return error;
	if (device->counts[SCHEMA_VF] &&
	    memcmp(old->slots, settings->slots, sizeof(old->slots)) != 0)
		return refuse(
			refusal, -EBUSY,
			"the pool sizes cannot change while VFs are in use, and %s has %u in use",
			old->name, device->counts[SCHEMA_VF]);
	for (uint32_t count = old->vfs; count > settings->vfs; count--)
		if (device->vfs[count - 1])
			return refuse(refusal, -EBUSY,
				      "VF %u of %s is in use, so vfs cannot go below %u", count - 1,
				      old->name, count);
	if (settings->vfs <= old->vfs)
		return 0;
	vfs = reallocarray(device->vfs, settings->vfs, sizeof(*vfs));
	if (!vfs)
		return refuse(refusal, -ENOMEM, "there is no memory for the device's VFs");
	memset(vfs + old->vfs, 0, (settings->vfs - old->vfs) * sizeof(*vfs));
	device->vfs = vfs;
	return 0;
}

void device_change(struct device *device, const struct device_settings *settings)
{
	if (memcmp(&device->settings, settings, sizeof(*settings)) == 0)
		return;
	device->settings = *settings;
	save(device);
	event_port_changed(device);
}

void devices_learn_addresses(struct core *core)
{
	struct ifaddrs *addresses;
	struct tracked *object;

	if (getifaddrs(&addresses) < 0)
		return;
	TAILQ_FOREACH(object, &core->trackers[SCHEMA_DEV].by_age, by_age)
		gid_table_extend(&object->device->gids, addresses);
	freeifaddrs(addresses);
}

struct device *device_find(const struct core *core, const char *name, struct refusal *refusal)
{
	struct tracked *object;

	TAILQ_FOREACH(object, &core->trackers[SCHEMA_DEV].by_age, by_age)
		if (strcasecmp(object->device->settings.name, name) == 0)
			return object->device;
	refusal_set(refusal, "there is no device %s", name);
	return NULL;
}

uint32_t device_limit(const struct device *device, enum schema_object_type type)
{
	const uint32_t *slots = device->settings.slots;
	uint32_t groups_per_vf = MIN(slots[USNIC_POOL_WQ], slots[USNIC_POOL_RQ]);

	if (type != SCHEMA_QP && type != SCHEMA_FLOW)
		return DEVICE_OBJECTS_MAX;
	groups_per_vf = MIN(groups_per_vf, slots[USNIC_POOL_CQ]);
	/* Half of the QPN space at most, so that a random number is soon a free one. */
	return MIN(device->settings.vfs * groups_per_vf, (uint32_t)QPN_MASK / 2);
}
