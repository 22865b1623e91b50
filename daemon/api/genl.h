/* The NETLINK_GENERIC socket at USNIC_GENL_PORT: whether to have it, and reading from it. */
#ifndef DAEMON_API_GENL_H
#define DAEMON_API_GENL_H

#include "daemon/daemon.h"

extern const struct service genl_service;

#endif
