/* The running daemon, and the services that it offers beside its control socket. */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "daemon/api/server.h"
#include "daemon/instance.h"
#include "daemon/options.h"

struct config;

enum {
	SERVICES_MAX = 8
};

struct daemon {
	struct options options;
	struct instance instance;
	struct core core;
	struct event_base *loop;
	struct server *server;
	/* Replaced at each reload, so a service copies what it keeps. */
	struct config *config;

	/* What each service's start gave, and how many have been started. */
	void *service_states[SERVICES_MAX];
	size_t services_started;
};

struct service {
	/* A failure stops the daemon. ret_state may stay NULL if there is nothing to keep. */
	int (*start)(struct daemon *daemon, void **ret_state, struct refusal *refusal);
	/* Optional. Follows daemon->config: the new one, then the old if the reload is refused. */
	int (*reload)(struct daemon *daemon, void *state, struct refusal *refusal);
	/* Optional. daemon->config is final, so what might not be had back can be given up. */
	void (*settle)(struct daemon *daemon, void *state);
	/* Called for each service that started, last first, while the clients are still there. */
	void (*stop)(void *state);
};

int services_start(struct daemon *daemon, struct refusal *refusal);
int services_reload(struct daemon *daemon, struct refusal *refusal);
void services_settle(struct daemon *daemon);
void services_stop(struct daemon *daemon);

#endif
