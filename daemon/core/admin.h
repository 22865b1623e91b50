/*
 * Changes that are asked for from outside a context, over whichever interface. Each takes the
 * request of the netlink command of the same purpose, and does all of it or nothing.
 */
#ifndef DAEMON_CORE_ADMIN_H
#define DAEMON_CORE_ADMIN_H

#include "daemon/core/core.h"
#include "proto/record.h"

struct caller {
	uint32_t uid;
	/* By policy_is_administrator(), or because an authority has said so. */
	bool is_admin;
};

/*
 * These three are for administrators: -EPERM. They need DEV_NAME, and the first two take DEV_TYPE,
 * MAX_VF, WQ_PER_VF, RQ_PER_VF, CQ_PER_VF, INTR_PER_VF, VENDOR_ID, PART_ID, NETDEV_NAME, STEERING
 * and OTHER_NAMESPACES. -ENXIO if there is no such interface; -EADDRINUSE if it is taken.
 */

/* -EEXIST if the name is taken. */
int admin_device_add(struct core *core, const struct field *request, const struct caller *caller,
		     struct refusal *refusal);
/* -ENODEV; -EBUSY if the change would take away what is in use. */
int admin_device_set(struct core *core, const struct field *request, const struct caller *caller,
		     struct refusal *refusal);
/* -ENODEV. Programs that have the device open are told that it is gone. */
int admin_device_delete(struct core *core, const struct field *request, const struct caller *caller,
			struct refusal *refusal);

/*
 * Moves the QP that LQPN names (on DEV_NAME, if given) to ERR, and tells its owner. For the owner
 * and administrators: -EPERM. -ENOENT if there is none; -EINVAL if it is in RESET.
 */
int admin_qp_fail(struct core *core, const struct field *request, const struct caller *caller,
		  struct refusal *refusal);

#endif
