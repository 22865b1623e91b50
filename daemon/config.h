/* The configuration: read from files as a whole, then applied as a whole. */
#ifndef DAEMON_CONFIG_H
#define DAEMON_CONFIG_H

#include <netinet/in.h>

#include "daemon/core/core.h"
#include "daemon/core/policy.h"
#include "daemon/core/settings.h"
#include "daemon/options.h"

enum config_netlink {
	/* Listen if the daemon has the privilege. */
	CONFIG_NETLINK_AUTO,
	CONFIG_NETLINK_ON,
	CONFIG_NETLINK_OFF,
};

struct config_device {
	struct device_settings settings;
	/* "FILE:LINE" of the last line about the device, for messages; NULL for the built-in one.
	 */
	char *place;
};

struct config {
	/* Numeric, as "127.0.0.1:9464" or "[::1]:9464"; empty for off. */
	char metrics_listen[INET6_ADDRSTRLEN + sizeof("[]:65535")];
	enum config_netlink netlink;
	/* At least one. */
	struct config_device *devices;
	size_t device_count;
	struct policy policy;
};

/* Reads the files that the options name, if any. A mistake is named by file, line and key. */
int config_load(const struct options *options, struct config **ret_config, struct refusal *refusal);
/* At the start and at each reload: all of it, or nothing. The core keeps no pointer to config. */
int config_apply(struct core *core, const struct config *config, struct refusal *refusal);
void config_free(struct config *config);

#endif
