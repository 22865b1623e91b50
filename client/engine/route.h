/* Which link leads to the QP that a datagram names. The daemon is asked once for each QP. */
#ifndef CLIENT_ENGINE_ROUTE_H
#define CLIENT_ENGINE_ROUTE_H

#include "client/engine/link.h"

/*
 * -ENOENT if there is no way to the QP. -EINPROGRESS if the daemon has been asked: the sender
 * then waits, and gets a turn when the answer comes.
 */
int route_find(struct engine *engine, const union ibv_gid *gid, uint32_t qpn, struct sender *sender,
	       struct link **ret_link);
/* The daemon's answer; link_id is NULL if there is no such QP. */
void route_learn(struct engine *engine, const union ibv_gid *gid, uint32_t qpn,
		 const uint32_t *link_id);
/* The QP is not at the end of that link any more. */
void route_forget(struct engine *engine, uint32_t qpn, uint32_t link_id);
void routes_forget_link(struct engine *engine, uint32_t link_id);
void routes_done(struct engine *engine);

#endif
