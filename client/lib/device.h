/* What a client knows of a device. */
#ifndef CLIENT_LIB_DEVICE_H
#define CLIENT_LIB_DEVICE_H

#include "client/lib/control.h"
#include "proto/device.h"

struct device_gid {
	union ibv_gid gid;
	uint32_t netdev_index;
};

struct device_info {
	char name[DEVICE_NAME_SIZE];
	char version[32];
	uint32_t index;
	/* An enum usnic_device_type. */
	uint32_t type;
	uint32_t node_type;
	uint64_t guid;
	uint64_t image_guid;
	uint32_t vendor_id;
	uint32_t part_id;
	uint32_t max_qp;
	uint32_t max_cq;
	uint32_t max_mr;
	uint32_t max_pd;
	uint32_t port_state;
	uint32_t physical_state;
	/* In bytes. */
	uint32_t mtu;
	/* 0 if the device has no interface, or none just now. */
	uint32_t netdev_index;
	/* An entry that is all zero is unused. */
	struct device_gid gids[DEVICE_GIDS_MAX];
};

typedef int device_visitor(const struct device_info *info, void *argument);

/* Visits the devices that this program is meant to see. */
int devices_visit(device_visitor *visit, void *argument, struct refusal *refusal);
int device_query(struct control *control, const char *name, struct device_info *ret_info,
		 struct refusal *refusal);

/* Replaces the GUID, the state, the MTU, the interface and the GIDs with those of a message. */
void device_decode_port(const struct field *object, struct device_info *info);

/* NULL if the index is beyond the table, or its entry is unused. */
const struct device_gid *device_gid_at(const struct device_info *info, uint32_t index);

#endif
