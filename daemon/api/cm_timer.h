/* Runs the connection manager from the daemon's loop. */
#ifndef DAEMON_API_CM_TIMER_H
#define DAEMON_API_CM_TIMER_H

#include "daemon/api/server.h"

/* Gives the server's core its connection manager. */
int cm_timer_start(struct server *server, struct refusal *refusal);
/* The server must have no connections. Does nothing to what has not been started. */
void cm_timer_stop(struct server *server);

#endif
