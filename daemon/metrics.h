/* The daemon's metrics in Prometheus's text format. docs/monitoring.md lists them. */
#ifndef DAEMON_METRICS_H
#define DAEMON_METRICS_H

#include "daemon/core/core.h"

/*
 * The devices' metrics, and those of the processes and cgroups that this user may see. The text is
 * valid UTF-8, holds no key or address, and is the caller's to free.
 */
int metrics_render(struct core *core, uint32_t uid, char **ret_text, struct refusal *refusal);

#endif
