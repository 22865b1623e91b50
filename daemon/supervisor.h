/* What the service manager is told: readiness, a status line, signs of life, changed devices. */
#ifndef DAEMON_SUPERVISOR_H
#define DAEMON_SUPERVISOR_H

#include "daemon/daemon.h"

/* It says that the daemon is ready, so it must be the last service to start. */
extern const struct service supervisor_service;

#endif
