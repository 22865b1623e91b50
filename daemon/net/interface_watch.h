/* Keeps each device in step with its interface. */
#ifndef DAEMON_NET_INTERFACE_WATCH_H
#define DAEMON_NET_INTERFACE_WATCH_H

#include "daemon/daemon.h"

extern const struct service interface_service;

#endif
