/* The commands for watching the daemon as a whole. docs/monitoring.md describes them. */
#ifndef CLIENT_CTL_WATCH_H
#define CLIENT_CTL_WATCH_H

#include "client/ctl/command.h"

enum {
	/* Of the JSON dump. New keys leave it as it is. */
	DUMP_SCHEMA_VERSION = 1
};

/* stat.c */
int show_process_stats(struct invocation *invocation);
int show_cgroup_stats(struct invocation *invocation);
int show_qp_stats(struct invocation *invocation);
int show_metrics(struct invocation *invocation);

/* dump.c and dump_schema.c */
int dump_everything(struct invocation *invocation);
int dump_print_schema(void);

/* monitor.c */
int monitor_events(struct invocation *invocation);

#endif
