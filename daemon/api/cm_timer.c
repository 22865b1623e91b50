#include "daemon/api/cm_timer.h"

#include <errno.h>

#include "common/util.h"
#include "daemon/cm/cm.h"

/* Not a timer of no length: adding that again would put off one that is already due. */
static void wake(void *argument)
{
	struct server *server = argument;

	event_active(server->cm_timer, EV_TIMEOUT, 0);
}

static void on_timer(evutil_socket_t socket, short what, void *argument)
{
	struct server *server = argument;
	uint64_t deadline, now, wait_ns;

	(void)socket;
	(void)what;
	cm_run(server->core->cm);
	/* Either call below cancels a wake from within the run, so that clients get their turn. */
	deadline = cm_deadline(server->core->cm);
	if (deadline == UINT64_MAX) {
		evtimer_del(server->cm_timer);
		return;
	}
	now = monotonic_ns();
	wait_ns = deadline > now ? deadline - now + NSEC_PER_USEC : 0;
	(void)event_add(server->cm_timer,
			&(struct timeval){ (time_t)(wait_ns / NSEC_PER_SEC),
					   (long)(wait_ns % NSEC_PER_SEC / NSEC_PER_USEC) });
}

int cm_timer_start(struct server *server, struct refusal *refusal)
{
	server->cm_timer = evtimer_new(server->loop, on_timer, server);
	if (!server->cm_timer)
		return refuse(refusal, -ENOMEM, "there is no memory for the connection manager");
	return cm_create(server->core, wake, server, refusal);
}

void cm_timer_stop(struct server *server)
{
	cm_destroy(server->core->cm);
	if (server->cm_timer)
		event_free(server->cm_timer);
	server->cm_timer = NULL;
}
