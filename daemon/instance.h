/* The runtime directory, and the lock that makes this the only daemon in it. */
#ifndef DAEMON_INSTANCE_H
#define DAEMON_INSTANCE_H

#include <stdbool.h>

#include "proto/runtime.h"

struct instance {
	struct runtime_dir dir;
	char lock_path[PATH_MAX + NAME_MAX];
	char record_path[PATH_MAX + NAME_MAX];
	char socket_path[PATH_MAX + NAME_MAX];
	int lock_fd;
	/* Sockets that the service manager passed, or -1. Whoever uses one makes a duplicate. */
	int passed_control;
	int passed_netlink;
};

/* -EALREADY if another daemon has the directory. */
int instance_claim(struct instance *instance, struct refusal *refusal);
/* Removes the daemon's files, and lets the next daemon in. */
void instance_release(struct instance *instance, bool remove_dir);

#endif
