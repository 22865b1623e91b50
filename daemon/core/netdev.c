#include "daemon/core/netdev.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "common/util.h"
#include "daemon/core/core.h"
#include "daemon/core/device.h"

enum {
	/* IPv6, UDP, BTH, XRCETH, AtomicETH and ICRC: as Linux counts, so that peers agree. */
	ROCE_OVERHEAD = 40 + 8 + 12 + 4 + 28 + 4,
	LOCALLY_ADMINISTERED = 0x02,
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
static uint64_t guid_of_name(const char *name)
{
	char host[HOST_NAME_MAX + 1] = "";
	uint64_t hash;

	(void)gethostname(host, sizeof(host) - 1);
	hash = hash_text(hash_text(UINT64_C(0xcbf29ce484222325), host), name);
	return (uint64_t)LOCALLY_ADMINISTERED << 56 | hash >> 8;
}

/* The modified EUI-64, as in a link-local address. */
static uint64_t guid_of_mac(const uint8_t mac[ETH_ALEN])
{
	const uint8_t bytes[] = {
		mac[0] ^ LOCALLY_ADMINISTERED, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]
	};
	uint64_t guid = 0;

	for (size_t i = 0; i < sizeof(bytes); i++)
		guid = guid << CHAR_BIT | bytes[i];
	return guid;
}

static enum ibv_port_state state_of(const struct interface *interface)
{
	if (!interface->running)
		return IBV_PORT_DOWN;
	if (!interface->address_count || interface->mtu < ROCE_OVERHEAD + mtu_to_bytes(IBV_MTU_256))
		return IBV_PORT_INIT;
	return IBV_PORT_ACTIVE;
}

/* The GUID and the MTU outlast the interface, which may well return with the same. */
static void take_interface(struct device *device, const struct interface *interface)
{
	static const uint8_t no_mac[ETH_ALEN];

	device->netdev_index = interface->index;
	memcpy(device->netdev_name, interface->index ? interface->name : device->settings.netdev,
	       IF_NAMESIZE);
	device->port_state = state_of(interface);
	device->carrier_changes = interface->carrier_changes;
	if (memcmp(interface->mac, no_mac, ETH_ALEN) != 0)
		device->guid = guid_of_mac(interface->mac);
	if (interface->index)
		device->active_mtu = mtu_to_bytes(mtu_from_bytes(
			MAX(interface->mtu, (uint32_t)ROCE_OVERHEAD) - ROCE_OVERHEAD));
	gid_table_follow(&device->gids, interface, device->guid);
}

/* Another device that is waiting for this name, or is on the interface with this index. */
static const struct device *rival_of(const struct device *device, const char *name, uint32_t index)
{
	struct tracked *object;

	TAILQ_FOREACH(object, &device->core->trackers[SCHEMA_DEV].by_age, by_age) {
		const struct device *other = object->device;

		if (other != device && other->attached &&
		    (strcmp(other->settings.netdev, name) == 0 ||
		     (index && other->netdev_index == index)))
			return other;
	}
	return NULL;
}

int netdev_attach(struct device *device, struct refusal *refusal)
{
	const struct core *core = device->core;
	const char *name = device->settings.netdev;
	struct interface interface = { 0 };
	const struct device *rival;
	int error;

	device->guid = guid_of_name(device->settings.name);
	device->active_mtu = mtu_to_bytes(IBV_MTU_4096);
	device->port_state = IBV_PORT_ACTIVE;
	device->gids = (struct gid_table){ 0 };
	device->netdev_index = 0;
	device->netdev_name[0] = '\0';
	if (!name[0])
		return gid_table_fill(&device->gids, device->guid, refusal);

	error = core->read_interface ? core->read_interface(name, 0, &interface, refusal) : 0;
	if (error)
		return error;
	rival = rival_of(device, name, interface.index);
	if (rival)
		return refuse(refusal, -EADDRINUSE, "the interface %s already has a device, %s",
			      name, rival->settings.name);
	take_interface(device, &interface);
	if (core->port_hooks.open)
		error = core->port_hooks.open(core->port_hooks.argument, device, refusal);
	device->attached = !error;
	return error;
}

void netdev_detach(struct device *device)
{
	const struct port_hooks *hooks = &device->core->port_hooks;

	if (device->attached && hooks->close)
		hooks->close(hooks->argument, device);
	device->attached = false;
}

bool netdev_differs(const struct device *device, const struct device_settings *settings)
{
	return strcmp(device->settings.netdev, settings->netdev) != 0 ||
	       (settings->netdev[0] && device->settings.steering != settings->steering);
}
