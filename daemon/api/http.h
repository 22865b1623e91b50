/* GET /metrics, for Prometheus, at the address that the configuration gives. */
#ifndef DAEMON_API_HTTP_H
#define DAEMON_API_HTTP_H

#include "daemon/daemon.h"

extern const struct service http_service;

#endif
