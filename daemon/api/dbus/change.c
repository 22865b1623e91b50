#include "daemon/api/dbus/change.h"

#include <errno.h>

#include "daemon/api/dbus/polkit.h"
#include "daemon/api/dbus/value.h"
#include "daemon/core/admin.h"
#include "daemon/core/context.h"
#include "daemon/core/device.h"

static const struct bus_action manage_devices = { "org.usnic.manager1.manage-devices",
						  "manage devices", false };
static const struct bus_action fail_own_qp = { "org.usnic.manager1.fail-own-qp",
					       "fail their own QP", true };
static const struct bus_action fail_any_qp = { "org.usnic.manager1.fail-any-qp",
					       "fail another user's QP", false };

static int append_device_path(struct bus_call *call, const char *name)
{
	const struct device *device = device_find(call->core, name, &call->refusal);
	struct bus_node node = { .kind = BUS_NODE_OBJECT, .type = SCHEMA_DEV };
	struct bus_path path;

	if (!device)
		return -ENODEV;
	node.id = device->tracked.id;
	return sd_bus_message_append(call->reply, "o", bus_node_path(&node, &path));
}

/* The settings are the optional attributes of the netlink command that does the same. */
static int change_device(struct bus_call *call, enum usnic_command command,
			 int (*change)(struct core *core, const struct field *request,
				       const struct caller *caller, struct refusal *refusal))
{
	const struct caller caller = { .uid = call->peer->uid, .is_admin = true };
	const uint16_t *settings = schema_commands[command].optional;
	struct record request = { 0 };
	const char *name;
	int result = sd_bus_message_read(call->message, "s", &name);

	if (result < 0)
		return result;
	record_put_text(&request, USNIC_ATTR_DEV_NAME, name);
	result = request.error;
	if (!result && command != USNIC_CMD_DEV_DEL)
		result = bus_read_properties(call->message, settings, &request, &call->refusal);
	if (!result)
		result = change(call->core, record_root(&request), &caller, &call->refusal);
	if (!result && command == USNIC_CMD_DEV_NEW)
		result = append_device_path(call, name);
	record_done(&request);
	return result;
}

static int add_device(struct bus_call *call)
{
	return change_device(call, USNIC_CMD_DEV_NEW, admin_device_add);
}

static int set_device(struct bus_call *call)
{
	return change_device(call, USNIC_CMD_DEV_SET, admin_device_set);
}

static int delete_device(struct bus_call *call)
{
	return change_device(call, USNIC_CMD_DEV_DEL, admin_device_delete);
}

int bus_add_device(struct bus_call *call)
{
	return bus_authorize(call, &manage_devices, add_device);
}

int bus_set_device(struct bus_call *call)
{
	return bus_authorize(call, &manage_devices, set_device);
}

int bus_delete_device(struct bus_call *call)
{
	return bus_authorize(call, &manage_devices, delete_device);
}

static int fail_qp(struct bus_call *call, bool is_admin)
{
	const struct caller caller = { .uid = call->peer->uid, .is_admin = is_admin };
	struct record request = { 0 };
	uint32_t lqpn;
	int result = sd_bus_message_read(call->message, "u", &lqpn);

	if (result < 0)
		return result;
	record_put_number(&request, USNIC_ATTR_LQPN, lqpn);
	result = request.error;
	if (!result)
		result = admin_qp_fail(call->core, record_root(&request), &caller, &call->refusal);
	record_done(&request);
	return result;
}

/* The core checks the owner again: the number may have passed to another while polkit thought. */
static int fail_qp_as_owner(struct bus_call *call)
{
	return fail_qp(call, false);
}

static int fail_qp_as_admin(struct bus_call *call)
{
	return fail_qp(call, true);
}

int bus_fail_qp(struct bus_call *call)
{
	const struct tracked *qp;
	uint32_t lqpn;
	int result = sd_bus_message_read(call->message, "u", &lqpn);

	if (result < 0)
		return result;
	qp = restrack_find(call->core, SCHEMA_QP, lqpn);
	if (!qp)
		return refuse(&call->refusal, -ENOENT, "there is no qp %u", lqpn);
	if (qp->context->owner.uid == call->peer->uid)
		return bus_authorize(call, &fail_own_qp, fail_qp_as_owner);
	return bus_authorize(call, &fail_any_qp, fail_qp_as_admin);
}
