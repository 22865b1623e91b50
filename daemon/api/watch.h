/* The commands for watching the daemon that are no dump of objects: metrics-get and monitor. */
#ifndef DAEMON_API_WATCH_H
#define DAEMON_API_WATCH_H

#include "daemon/api/reply.h"
#include "proto/schema.h"

struct call;
struct connection;

/* A connection's part in them. */
struct watch {
	struct monitor *monitor;
	/* The metrics as they were when asked for, or NULL; and what is left to send of them. */
	char *metrics;
	const char *unsent;
};

int watch_get_metrics(struct call *call, enum schema_object_type type);
int watch_monitor(struct call *call, enum schema_object_type type);

/* Puts the next batch of metrics, with the end of the dump if it is the last. */
void watch_put_metrics(struct connection *connection, struct reply *reply);
void watch_done(struct watch *watch);

#endif
