/* The host's network interfaces, as rtnetlink tells of them. */
#ifndef DAEMON_NET_INTERFACE_H
#define DAEMON_NET_INTERFACE_H

#include "daemon/core/netdev.h"

interface_reader interface_read;

#endif
