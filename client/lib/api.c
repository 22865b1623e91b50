/* The public calls of libusnic. */
#include <errno.h>
#include <string.h>
#include <usnic/usnic.h>

#include "client/lib/context.h"

static _Thread_local struct refusal last_refusal;

static int keep_first_name(const struct device_info *info, void *argument)
{
	char *name = argument;

	if (!name[0])
		memcpy(name, info->name, sizeof(info->name));
	return 0;
}

int usnic_open(const char *device_name, struct usnic_context **ret_context)
{
	char first[DEVICE_NAME_SIZE] = "";
	struct context *context;
	int error = device_name ? 0 : devices_visit(keep_first_name, first, &last_refusal);

	if (error)
		return error;
	if (!device_name && !first[0])
		return refuse(&last_refusal, -ENODEV, "the daemon has no device for this program");
	error = context_open(device_name ? device_name : first, &context, &last_refusal);
	if (!error)
		*ret_context = (struct usnic_context *)context;
	return error;
}

void usnic_close(struct usnic_context *context)
{
	context_close((struct context *)context);
}

const char *usnic_device_name(const struct usnic_context *context)
{
	return ((const struct context *)context)->device.name;
}

const char *usnic_last_error(void)
{
	return last_refusal.text;
}
